"""A sweep that knows its networks before training, and the end of its job."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import evolve
from commands import refused, run
from looping import EXAMPLE, WIDTHS, build, train

pytestmark = pytest.mark.usefixtures("here")
sweep = partial(evolve.sweep, objectives="rounds:max", executor="inline", quiet=True)
grid = partial(sweep, parameters=WIDTHS, method="grid", build=build, example=EXAMPLE)


def test_limits_apply_and_a_new_rate_costs_no_new_build():
    built = []

    def counted(config):
        built.append(config["width"])
        return build(config)

    swept = sweep(
        lambda config: config["width"] * config["lr"],
        parameters={"width": {"min": 1, "max": 60}, "lr": {"min": 0.0, "max": 1.0}},
        objectives="score:max,flops",
        build=counted,
        example=EXAMPLE,
        max_params=101,
        trials=13,
    )
    assert max(trial.genome["width"] for trial in swept.trials) == 20
    assert all(trial.metrics["flops"] == 4 * trial.genome["width"] for trial in swept.trials)
    assert len(built) == len(set(built))


def test_configs_that_build_one_network_count_as_one_unless_they_train_differently():
    def network(depth, second, **_):
        if (depth, second) == (2, 7):
            return None
        return build({"width": second}) if depth == 2 else nn.Linear(3, 1)

    values = {"depth": [1, 2], "second": [5, 6, 7], "lr": [0.1, 0.2]}
    parameters = {name: {"values": options} for name, options in values.items()}
    swept = grid(lambda _: 0, parameters=parameters, build=lambda config: network(**config))
    tried = sorted((trial.metrics["params"], trial.genome["lr"]) for trial in swept.trials)
    assert tried == [(params, lr) for params in (4, 26, 31) for lr in values["lr"]]


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"build": lambda c: nn.Linear(3, c["wdith"])}, r"(?s)KeyError.*line \d+: .*wdith"),
        ({"build": lambda c: nn.Linear(c["width"], 1)}, r"(?s)cannot be multiplied.*line \d+"),
        ({"build": lambda _: "net"}, "Return a torch.nn.Module"),
        ({"build": lambda _: None}, "None for every config"),
        ({"example": None}, "both build= and example="),
        ({"build": None}, "both build= and example="),
        ({"example": EXAMPLE.numpy()}, "holds a ndarray"),
        ({"max_flops": 7}, "the smallest found has 8 flops"),
    ],
)
def test_a_mistake_is_told_before_the_run_starts(here, given, fault):
    with pytest.raises(evolve.UsageError, match=fault):
        grid(train, **given)
    assert not list(here.iterdir())


def test_the_front_is_confirmed_and_retrained_from_scratch():
    swept = grid(train, build=lambda config: build(config), confirm=True, out="run")
    confirmed = swept.leaderboard()[0]["confirmed"]
    assert confirmed == {
        "rounds": 3,
        "epochs": 3,
        "flops": 16,
        "params": 21,
        "trainable_params": 21,
    }

    for flags, rounds in ((["--epochs=5"], 5), (["--onward"], 4), (["--trial=0"], 1)):
        (row,) = json.loads(run("retrain", "run", *flags, "--format=json").out)["trials"]
        assert row["mean"]["rounds"] == rounds
    assert "width" in run("inspect", "run").out
    assert "built-in trainer" in refused("retrain", "run", "--batch-size=8")


def test_code_that_ignores_its_budget_is_warned_of():
    def fixed(config):
        return 1

    swept = sweep(fixed, parameters=WIDTHS, trials=1)
    retrained = evolve.retrain(swept, function=fixed, epochs=2, quiet=True)
    assert "asked for 2 epochs" in retrained.best.details["warnings"][0]
    assert "never called inherit" in refused("export", swept.folder, "--out", "model")


@pytest.mark.slow
def test_the_best_model_is_exported():
    import onnxruntime

    grid(train, out="run")
    for out in ("model", "model.onnx"):
        run("export", "run", "--out", out)
    assert json.loads(Path("model/model.json").read_text())["config"] == {"width": 4}
    model, inputs = evolve.load_model("model", build=build), torch.randn(7, 3)
    assert model[-1].bias == 3
    (outputs,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": inputs.numpy()})
    torch.testing.assert_close(torch.from_numpy(outputs), model(inputs))
    with pytest.raises(evolve.UsageError, match="build="):
        evolve.load_model("model")


def test_a_proposal_builds_few_of_a_vast_spaces_networks_and_still_finds_the_limit():
    built, counts = [], []

    def network(config):
        built.append(config)
        return nn.Sequential(nn.Linear(3, config["a"]), nn.Linear(config["a"], config["b"]))

    def score(config):
        counts.append(len(built))
        return min(config["a"], config["b"])

    sizes = {name: {"min": 1, "max": 300} for name in "ab"}
    given = {"parameters": sizes, "objectives": "score:max", "max_params": 20_000, "trials": 20}
    swept = sweep(score, build=network, example=EXAMPLE, **given)
    assert counts[-1] - counts[9] < 60 * 10
    assert 130 <= swept.best.metrics["score"] <= 138
