"""A latency limit in a sweep of the user's own loop. The slow model sleeps as it runs."""

import time
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import evolve
from commands import refused
from evolve.errors import RunError
from sweeping import LOSS, sweep_script, write

pytestmark = pytest.mark.usefixtures("here")
SIZES = {"slow": {"values": [False, True]}}
sweep = partial(
    evolve.sweep, parameters=SIZES, method="grid", executor="inline", workers=1, quiet=True
)


@pytest.fixture(autouse=True)
def no_second_chances(monkeypatch):
    monkeypatch.setattr("evolve_trainers.export.timing._PAUSE_SECONDS", ())


class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layer, self.slow, self.seen = nn.Linear(3, 1 + config["slow"]), config["slow"], set()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        self.seen.add((len(x), self.training))
        time.sleep(0.06 * self.slow)
        return self.layer(self.norm(x))


def check_only_the_quick_one_trained(done):
    quick, slow = sorted(done.trials, key=lambda trial: trial.genome["slow"])
    assert (quick.state, slow.state, slow.over_limit) == ("complete", "pruned", True)
    assert 0 < quick.metrics["latency_ms"] < 50 < slow.metrics["latency_ms"]
    assert "loss" not in slow.metrics


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["inline", "local"])
def test_a_config_whose_built_network_is_too_slow_is_never_called(executor):
    def train(config):
        Path(f"trained-{config['slow']}").touch()
        return 1.0

    given = {"build": lambda config: Model(config), "example": torch.ones(8, 3)}
    done = sweep(
        train, objectives="loss,latency_ms", max_latency="50ms", executor=executor, **given
    )
    check_only_the_quick_one_trained(done)
    assert [path.name for path in Path().glob("trained-*")] == ["trained-False"]


@pytest.mark.slow
def test_inherit_ends_a_function_whose_model_is_too_slow_and_leaves_another_as_it_was():
    def train(config, trial):
        model = Model(config)
        model.norm.eval()
        try:
            trial.inherit(model, torch.ones(8, 3))
        except Exception:
            return 9.0
        assert (2, False) in model.seen
        assert (model.training, model.norm.training) == (True, False)
        return 1.0

    done = sweep(train, objectives="loss", max_latency="50ms", latency={"batch_size": 2})
    check_only_the_quick_one_trained(done)


@pytest.mark.slow
def test_inherit_stops_a_script_whose_model_is_too_slow():
    script = """
        import sys, time, torch, evolve
        slow = "--slow=True" in sys.argv
        model = torch.nn.Linear(3, 1)
        model.register_forward_hook(lambda *_: time.sleep(0.06 * slow))
        evolve.inherit(model, torch.ones(8, 3))
        time.sleep(1000 * slow)
        evolve.log(loss=1)
    """
    file = LOSS + "method: grid\nparameters: {slow: {values: [false, true]}}"
    check_only_the_quick_one_trained(sweep_script(script, file, "--max-latency", "50ms")[0])


def test_a_recurrent_model_with_time_first_is_timed_on_whole_sequences():
    shapes = []

    def train(config, trial):
        model = nn.GRU(3, 2)
        model.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
        trial.inherit(model, torch.ones(7, 4, 3))
        return 1.0

    assert sweep(train, objectives="loss,latency_ms", trials=1).best.metrics["latency_ms"] > 0
    assert (7, 1, 3) in shapes


def test_onnx_runtime_times_the_model_without_its_python():
    def train(config, trial):
        trial.inherit(Model(config), torch.ones(8, 3))
        return 1.0

    only_slow = {"parameters": {"slow": {"values": [True]}}, "objectives": "loss"}
    assert sweep(train, max_latency="50ms", latency_runtime="onnx", **only_slow).best is not None


def test_a_latency_that_the_code_reports_counts_in_place_of_the_measured_one():
    def train(config):
        return {"loss": 1.0, "latency_ms": 99.0 if config["slow"] else 7.0}

    done = sweep(train, objectives="loss", max_latency="50ms")
    assert [trial.metrics["latency_ms"] for trial in done.front] == [7]
    given = {"build": lambda _: nn.Linear(3, 1), "example": torch.ones(2, 3), "trials": 1}
    assert sweep(train, objectives="loss,latency_ms", **given).best.metrics["latency_ms"] in (7, 99)


def test_a_limit_without_a_model_to_time_fails_the_trial():
    with pytest.raises(RunError, match="no model to time"):
        sweep(lambda _: 1.0, objectives="loss", max_latency="5ms", trials=1)


def test_quantize_is_refused_for_code_that_computes_its_own_score():
    write("train.py", "")
    file = write(
        "s.yaml", f"program: train.py\nmethod: grid\n{LOSS}parameters: {{a: {{values: [1]}}}}"
    )
    assert "evolve export --int8" in refused("sweep", file, "--quantize", "int8")
