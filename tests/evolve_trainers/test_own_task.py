"""A user's own model, data, loss and metrics in the built-in loop."""

import functools
import inspect
import itertools
import re
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import evolve
from cluster import ray_cluster
from commands import refused, run
from evolve.core import Budget
from evolve.errors import UsageError
from evolve_trainers import latency
from tape import Tape
from training import Rig, weights_of

X, Y = load_diabetes(return_X_y=True)
PAIRS = [(20 * x, [y / 100]) for x, y in zip(X, Y, strict=True)]
"""numpy's doubles and lists, as a user's Dataset may give them."""
DATA = {"train": PAIRS[:96], "val": PAIRS[96:133], "test": PAIRS[133:160]}


def build(genome):
    width = genome["width"]
    return nn.Sequential(nn.Linear(10, width), nn.Tanh(), nn.Linear(width, 1))


def rmse(output, target):
    return (output - target).square().mean().sqrt()


TASK = {
    "build": build,
    "genes": {"width": [4, 8, 16]},
    "dataset": DATA,
    "loss": nn.functional.mse_loss,
    "metrics": {"rmse": rmse},
    "epochs": 2,
    "batch_size": 8,
    "stream": "cpu",
    "cpus_per_trial": 1,
}
LAMBDAS = {
    "build": lambda genome: build(genome),
    "loss": nn.HuberLoss(delta=0.1),
    "metrics": {"rmse": lambda output, target: float(rmse(output, target))},
}


def search(out="r", **changes):
    base = TASK | {"trials": 1, "workers": 1, "executor": "inline", "strategy": "random"}
    return evolve.search(**base | changes, out=out, quiet=True)


def tensors(split):
    return [torch.tensor(np.array(side)).float() for side in zip(*DATA[split], strict=True)]


def test_metrics_are_of_the_whole_split_and_objects_reach_the_end_of_the_job(here):
    done = search(**LAMBDAS, trials=2, confirm=True, objectives="valid_rmse,params")
    assert done.settings.train.optimizer == "adamw"
    assert done.leaderboard()[0]["confirmed"]["valid_rmse"] > 0
    assert "evolve.retrain" in refused("retrain", "r")
    assert "--build" in refused("export", "r", "--out", "m.onnx")
    assert evolve.rerun("r", 0, **LAMBDAS, dataset=DATA).metrics == done.trials[0].metrics
    assert len(search(**LAMBDAS, trials=3, objectives="valid_rmse,params", resume=True).trials) == 3

    final = evolve.retrain("r", epochs=3, quiet=True, **LAMBDAS)
    run("export", final.folder, "--out", "m")
    with pytest.raises(UsageError, match="imports only when told"):
        evolve.load_model("m")
    model, metrics = evolve.load_model("m", build=build), final.best.metrics
    for split, name in (("val", "valid"), ("test", "test")):
        inputs, targets = tensors(split)
        output = model(inputs).detach()
        assert metrics[f"{name}_rmse"] == pytest.approx(float(rmse(output, targets)))
        assert metrics[f"{name}_loss"] == pytest.approx(float(LAMBDAS["loss"](output, targets)))
    assert not any(name.startswith("test") for name in done.best.metrics)
    assert "safetensors or onnx" in refused("export", "r", "--format", "python", "--out", "p")


def test_limits_hold_and_one_network_is_tried_once(here, caplog):
    def rounding(genome):
        return None if genome["width"] == 5 else build({"width": genome["width"] // 4 * 4})

    genes = {"width": {"min": 4, "max": 19}, "colour": ["red", "blue"]}
    done = search(build=rounding, genes=genes, max_params=150, trials=9, epochs=1)
    assert sorted(trial.metrics["params"] for trial in done.trials) == [49, 97, 145]
    assert sorted(trial.metrics["flops"] for trial in done.trials) == [44, 88, 132]
    assert "The gene colour changed nothing" in caplog.text


def test_a_build_that_fails_for_a_genome_that_was_not_probed_does_not_end_the_search(here, caplog):
    def fussy(genome):
        assert genome["width"] != 3
        return build(genome)

    genes = {"width": {"min": 1, "max": 400}}
    done = search(build=fussy, genes=genes, strategy="grid", trials=3, epochs=1)
    assert [trial.genome["width"] for trial in done.trials] == [1, 2, 4]
    assert 'assert genome["width"] != 3' in caplog.text


def test_it_is_captured_and_goes_on_from_a_checkpoint_exactly(tmp_path):
    rig = Rig(tmp_path, base=TASK)
    eager = rig.train()
    resumed = rig.train(checkpoint=rig.train(leave_at=15).checkpoint)
    rig.trainer.factory.task.resident = False  # as for data that the device has no room for
    rig.trainer.factory.device.capture = Tape
    captured = rig.train()
    assert captured.outcome.details["step"] == "captured"
    for other in (resumed, captured):
        torch.testing.assert_close(other.tensors(), eager.tensors(), rtol=0, atol=0)
        assert other.outcome.metrics == eager.outcome.metrics
    assert len(rig.train(budget=Budget(3)).reports) == 3


def test_volumes_and_a_lazy_model_that_views_its_maps(here):
    class Viewing(nn.Module):
        def __init__(self, genome):
            super().__init__()
            self.solid, self.flat = nn.Conv3d(1, 2, (3, 1, 1)), nn.Conv2d(2, genome["width"], 1)
            self.head = nn.LazyLinear(3)

        def forward(self, x):
            return self.head(self.flat(self.solid(x)[:, :, 0]).view(len(x), -1))

    dataset = TensorDataset(torch.rand(30, 1, 3, 2, 2), torch.arange(30) % 3)
    task = {"build": Viewing, "dataset": dataset, "loss": "torch.nn:CrossEntropyLoss"}
    done = search(**task, metrics={}, data={"folds": 2}, objectives="valid_loss,latency_ms")
    assert len(done.best.details["folds"]) == 2
    assert done.data.input_shape == (1, 3, 2, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "where",
    [
        {"parallel": "ddp", "devices_per_trial": 2},
        pytest.param({"stream": "tpu"}, marks=pytest.mark.xla),
    ],
    ids=["ddp", "xla"],
)
def test_two_ranks_and_xla_give_the_cpus_result(here, monkeypatch, where):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    task = LAMBDAS | {"build": lambda genome: nn.Linear(10, 1), "genes": {}}
    task["metrics"] = {"rmse": lambda output, target: (output - target).square().mean().sqrt()}
    alone, other = search("cpu", **task), search(**task, **where, executor="local")
    assert other.best.details.get("devices") == 2 or other.best.details["step"] == "xla"
    assert other.best.metrics == pytest.approx(alone.best.metrics, rel=1e-3)
    torch.testing.assert_close(weights_of(other), weights_of(alone), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.ray
def test_rays_nodes_are_sent_the_users_module_and_data(here, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text("import torch\nbuild = lambda genome: torch.nn.Linear(10, 1)")
    task = {"build": "mine:build", "genes": {}, "metrics": {"mae": nn.functional.l1_loss}}
    with ray_cluster(here / "cluster", CPU=1) as cluster:
        done = search(**task, executor="ray", ray_address=cluster.address)
    assert done.best.metrics == search("here", **task).best.metrics
    assert list(here.glob("cluster/head/tmp/**/mine.py"))


def fails_when_wide(genome):
    assert genome["width"] < 16  # here
    return build(genome)


def reads_another_gene(genome):
    return build({"width": genome["depth"]})  # here


def takes_other_inputs(genome):  # here
    return nn.Linear(11, genome["width"])


def forgets_to_return(genome):  # here
    build(genome)


def gives_a_pair(genome):  # here
    return nn.LSTM(10, genome["width"])


def unreduced(output, target):  # here
    return (output - target).square()


def detached(output, target):  # here
    return rmse(output.detach(), target)


def squeezes_one_side(output, target):
    return (output[:, 0] - target).abs().mean()  # here


def broadcasts_in_torch(output, target):
    return nn.functional.mse_loss(output[:, 0], target)  # here


def gives_a_dict(output, target):  # here
    return {"rmse": rmse(output, target)}


@pytest.mark.parametrize(
    ("setting", "function", "message"),
    [
        ("build", fails_when_wide, '{"width": 16}'),
        ("build", reads_another_gene, "KeyError: 'depth'"),
        ("build", takes_other_inputs, "the shape [1, 10]"),
        ("build", forgets_to_return, "None for every genome"),
        ("build", gives_a_pair, "Return one tensor"),
        ("loss", unreduced, "Tensor of shape [29, 1]"),
        ("loss", detached, "no gradient"),
        ("loss", broadcasts_in_torch, "target size"),
        ("metrics", squeezes_one_side, "broadcast to [29, 29]"),
        ("metrics", gives_a_dict, "The metric mine returned a dict"),
    ],
)
def test_a_mistake_is_reported_with_its_line_before_the_run(here, setting, function, message):
    lines, first = inspect.getsourcelines(function)
    line = first + next(n for n, text in enumerate(lines) if "# here" in text)
    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        search(**{setting: {"mine": function} if setting == "metrics" else function})
    assert f"{__file__}, line {line}: " in str(caught.value)
    assert not Path("r").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({name: value}, f"{name} does nothing")
            for name, value in {
                "train.crop": 2,
                "train.mixup": 0.2,
                "train.label_smoothing": 0.1,
                "network.layers": 3,
                "data.image_size": 8,
                "models": "resnet18",
            }.items()
        ),
        ({"genes": {"width": [4], "train.mixup": [0, 0.2]}}, "train.mixup does nothing"),
        ({"genes": {"width": [4], "lr": [0.1, 0.01]}}, "call the gene train.lr"),
        ({"genes": {"width": [4], "act": [nn.ReLU, nn.Tanh]}}, "cannot be recorded"),
        ({"space": "micro"}, "build does nothing in the space micro"),
        ({"build": None, "genes": {}}, "loss does nothing"),
        ({"loss": None}, "needs a loss"),
        ({"objectives": "valid_acc"}, "valid_rmse"),
        ({"dataset": "digits"}, "dataset cannot be digits"),
        ({"dataset": DataLoader(PAIRS)}, "the loader's .dataset"),
        ({"dataset": list(X)}, "is not a pair"),
        ({"dataset": [*PAIRS, (X[0][:9], [1.0])]}, "input of item 442"),
        ({"dataset": [(x, "high") for x in X]}, "ndarray and str"),
        ({"dataset": {"train": PAIRS, "holdout": PAIRS}}, "a split 'holdout'"),
        ({"dataset": PAIRS[:2]}, "too few examples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_act_is_refused(here, changes, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        search(**changes)
    assert not Path("r").exists()


def test_a_model_file_names_no_code_to_import(here):
    search()
    run("export", "r", "--out", "m")
    assert "imports only when told" in refused("predict", "m", ".")
    assert "test_own_task" not in Path("m/model.json").read_text()


def test_a_run_of_lambdas_takes_an_enqueued_trial_and_is_built_on(here):
    first = search(**LAMBDAS)
    genome = evolve.enqueue("r", first.best.genome)
    assert search(**LAMBDAS, resume=True).trials[1].genome == genome
    second = search("s", **LAMBDAS, from_run="r")
    assert [trial.guide for trial in second.trials if trial.imported] == [False, False]


def test_a_metric_or_loss_that_takes_the_targets_first_gets_them_first(here):
    def relative(y_true, y_pred):
        return ((y_pred - y_true) / y_true).abs().mean()

    metrics = {
        "r2": r2_score,
        "bound": functools.partial(r2_score, multioutput="variance_weighted"),
        "wrapped": lambda output, target: r2_score(target, output),
    }
    best = search(metrics=metrics, loss=relative).best
    evolve.export("r", "m", build=build)
    inputs, targets = tensors("val")
    outputs = evolve.load_model("m", build=build)(inputs).detach()
    for name in metrics:
        assert best.metrics[f"valid_{name}"] == pytest.approx(r2_score(targets, outputs), rel=1e-4)
    assert best.metrics["valid_loss"] == pytest.approx(float(relative(targets, outputs)), rel=1e-4)


def test_a_run_whose_metric_got_its_arguments_the_other_way_round_is_measured_again(here):
    with patch("evolve.core.tensors._output_first", lambda function: function):
        wrong = search(metrics={"r2": r2_score}, objectives="valid_r2:max").best
    for _ in range(2):
        resumed = search(metrics={"r2": r2_score}, objectives="valid_r2:max", resume=True)
        assert [bool(trial.outdated) for trial in resumed.trials] == [True, False]
    assert resumed.best.genome == wrong.genome


def test_a_network_is_measured_again_before_a_busy_moment_rules_it_out(here, monkeypatch):
    calls, real = itertools.count(), latency._torch_pass

    def disturbed(*arguments):
        run = real(*arguments)
        # The first measurement makes seven calls.
        return lambda: (time.sleep(0.06 * (next(calls) < 7)), run())

    monkeypatch.setattr(latency, "_torch_pass", disturbed)
    assert search(max_latency="50ms").trials[0].state == "complete"
