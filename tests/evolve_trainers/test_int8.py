"""int8 in a search, and in the export of a user's own model."""

import csv
import io
import json
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import evolve
from commands import refused, run
from evolve.core import Budget
from evolve.errors import RunError, UsageError
from evolve_trainers import data, quantised
from evolve_trainers.attempt import Attempt
from evolve_trainers.export import scoring, sensitivity
from evolve_trainers.export.onnx import Session
from evolve_trainers.export.standardised import Standardised
from training import STAGES, Rig, digits_folder, timm_folder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
INLINE = {"trials": 1, "executor": "inline", "workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return digits_folder(tmp_path_factory.mktemp("photos"), train=40, val=20, test=20)


@pytest.fixture(scope="module")
def searched(photos, tmp_path_factory):
    settings = STAGES | {"dataset": photos, "epochs": 10, "genome": "resnet8", "quantize": "int8"}
    out = tmp_path_factory.mktemp("int8") / "r"
    return evolve.search(settings, max_latency="1s", out=out, **INLINE)


def predicted(model, folder):
    """The accuracy and the cross-entropy of a model's predictions for class folders."""
    rows = list(csv.DictReader(io.StringIO(run("predict", model, folder).out)))
    names = [row["file"].split("/")[0] for row in rows]
    right = [row["label"] == name for row, name in zip(rows, names, strict=True)]
    shares = torch.tensor([float(row[f"p({name})"]) for row, name in zip(rows, names, strict=True)])
    return 100 * sum(right) / len(rows), -float(shares.log().mean())


def int8_weights(graph):
    return [
        tensor.raw_data for tensor in graph.graph.initializer if tensor.data_type == tensor.INT8
    ]


def test_the_export_is_the_graph_that_the_search_scored(photos, searched):
    best = searched.best
    comparison = evolve.export(searched, "m.onnx")
    stored = onnx.load_from_string(searched.store.get(best.blobs["int8"]))
    assert int8_weights(onnx.load("m.onnx")) == int8_weights(stored) != []
    scores = [best.metrics["valid_acc"], best.metrics["valid_loss"]]
    assert predicted("m.onnx", photos / "val") == pytest.approx(scores, rel=1e-3)
    (in_float,) = best.details["int8"]["float_scores"]
    assert in_float["valid_loss"] != best.metrics["valid_loss"]
    assert (comparison.before.valid_acc, comparison.after.valid_acc) == (
        in_float["valid_acc"],
        scores[0],
    )
    assert comparison.share > 0.5


def test_float_exports_of_an_int8_search_state_their_own_scores(photos, searched):
    run("export", searched.folder, "--out", "m.onnx", "--no-int8")
    run("export", searched.folder, "--out", "m")
    assert not int8_weights(onnx.load("m.onnx"))
    metrics = json.loads(Path("m/model.json").read_text())["metrics"]
    assert "latency_ms" not in metrics
    scores = [metrics["valid_acc"], metrics["valid_loss"]]
    assert predicted("m.onnx", photos / "val") == pytest.approx(scores, rel=1e-3)


def test_a_retraining_tests_the_int8_model(photos, searched):
    final = evolve.retrain(searched, epochs=4, out="final", quiet=True)
    evolve.export(final, "m.onnx")
    scores = [final.best.metrics["test_acc"], final.best.metrics["test_loss"]]
    assert predicted("m.onnx", photos / "test") == pytest.approx(scores, rel=1e-3)


def test_a_float_search_takes_an_int8_one_only_as_a_guide(searched):
    changes = ["--set=quantize=null", "--epochs=1", "--trials=1", "--out=r"]
    run("search", "--from", searched.folder, *changes)
    assert [trial.guide for trial in evolve.load("r").trials] == [True, False]


@pytest.mark.parametrize("epochs", [0, 1])
def test_each_fold_of_a_probe_or_a_finalist_is_scored_in_int8(here, monkeypatch, epochs):
    settings = {"space": "pretrained", "models": timm_folder(here / "b", "test_resnet")}
    settings |= {"pretrained.resolutions": 32, "data.folds": 2, "quantize": "int8"}
    rig = Rig(here, base=STAGES, dataset=digits_folder(here / "p", train=40), **settings)
    chosen_on, batches = [], scoring.Scorer._batches

    def spy(scorer, rows, size):
        chosen_on.append(set(rows) & set(scorer.task.fold.valid))
        return batches(scorer, rows, size)

    monkeypatch.setattr(scoring.Scorer, "_batches", spy)
    genome = rig.plan.problem.space.openers()[0]
    trained = rig.train(genome | {"train.frozen": 0.0}, budget=Budget(epochs))
    details, metrics = trained.outcome.details, trained.outcome.metrics
    assert chosen_on[:2] == [set(), set()]
    losses = [fold["valid_loss"] for fold in details["folds"]]
    assert metrics["valid_loss"] == pytest.approx(sum(losses) / 2)
    for loss, in_float in zip(losses, details["int8"]["float_scores"], strict=True):
        assert loss != in_float["valid_loss"] == pytest.approx(loss, rel=0.1, abs=0.1)
    dataset = data.load(rig.plan.settings)
    valid = dataset.folds[0].valid
    images = torch.tensor(dataset.images.pixels[valid]).permute(0, 3, 1, 2) / 255
    logits = Session(trained.store.get(trained.blobs["int8"]))(images)
    labels = torch.tensor(dataset.images.labels[valid])
    assert metrics["latency_ms"] > 0
    model = rig.trainer.factory.network(trained.job.genome, 0)
    average = trained.tensors("average") if "average" in trained.blobs else {}
    model.load_state_dict(trained.tensors() | average)
    in_float = Standardised(model, dataset.info).eval()(images)
    loss, expected = (nn.functional.cross_entropy(x, labels).item() for x in (logits, in_float))
    assert loss == pytest.approx(expected, rel=0.1, abs=0.01)
    if not average:
        assert loss == pytest.approx(losses[0], rel=1e-2)


def test_a_network_over_the_limit_in_int8_is_neither_trained_nor_stored(here):
    trained = Rig(here, base=STAGES, quantize="int8", max_latency="0.0001ms").train()
    assert (trained.outcome.epochs, trained.blobs) == (0, {})
    assert trained.outcome.metrics.keys() == {"latency_ms"}


def float_convolutions(_, graph, __):
    """Stand in for a latency: 1 ms, and 1 ms more for each convolution that stays in float."""
    weights = [node.input[1] for node in graph.graph.node if node.op_type == "Conv"]
    return 1.0 + sum(not name.endswith("weight_float") for name in weights)


def test_a_trained_network_accepts_some_more_error_to_stay_within_the_limit(here, monkeypatch):
    monkeypatch.setattr(quantised, "latency_of_graph", float_convolutions)

    def trained(most_error, limit):
        monkeypatch.setattr(sensitivity, "MOST_ERROR", most_error)
        rig = Rig(here, base=STAGES, genome="resnet8", quantize="int8", max_latency=limit)
        result = rig.train()
        stored = onnx.load_from_string(result.store.get(result.blobs["int8"]))
        latency = result.outcome.metrics["latency_ms"]
        assert latency == float_convolutions(None, stored, None)
        return latency, result.outcome.details["int8"]["output_error"]

    latency, error = trained(1e9, "1ms")
    assert latency == 1 < trained(error / 2, "1s")[0]
    assert trained(error / 2, "1ms") == (1, error)
    assert trained(error / 10, "1ms")[0] > 1


def test_an_earlier_trials_latency_does_not_let_a_slower_int8_graph_train(here):
    rig = Rig(here, base=STAGES, quantize="int8", max_latency="0.0001ms")
    assert rig.train(latency_ms=0.00005).outcome.epochs == 0


def test_a_probe_over_the_limit_keeps_its_float_score_and_stores_no_graph(here):
    settings = {"space": "pretrained", "models": timm_folder(here / "b", "test_resnet")}
    settings |= {"pretrained.resolutions": 32, "quantize": "int8", "max_latency": "0.0001ms"}
    rig = Rig(here, base=STAGES, **settings)
    trained = rig.train(rig.plan.problem.space.openers()[0], budget=Budget(0))
    assert {"valid_acc", "latency_ms"} <= trained.outcome.metrics.keys()
    assert "int8" not in {*trained.outcome.details, *trained.blobs}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--quantize", "int4"), "'int8'"),
        (("--quantize", "int8", "--latency-runtime", "torch"), "runs in ONNX Runtime"),
        (("--quantize", "int8", "--parallel", "ddp"), "does not work with --parallel"),
        (("--quantize", "int8", "--set", "trainer=toy:train"), "Remove --quantize"),
    ],
)
def test_quantize_is_refused_where_it_cannot_act(flags, message):
    assert message in refused("search", "--space", "stages", *flags)


X = torch.randn(300, 6, generator=torch.Generator().manual_seed(0))
PAIRS = TensorDataset(X[:, :4], X[:, 4:], X.sin().sum(dim=1, keepdim=True))


class Regressor(nn.Module):
    def __init__(self, genome):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, genome["w"]), nn.Tanh(), nn.Linear(genome["w"], 1))

    def forward(self, left, right):
        return self.layers(torch.cat([left, right], dim=1))


def own_search(**settings):
    task = {"build": Regressor, "genes": {"w": [32]}, "loss": nn.functional.mse_loss, "epochs": 3}
    return evolve.search(**task | {"dataset": f"{__name__}:PAIRS"} | settings, out="r", **INLINE)


def outputs_of(path, rows):
    session = onnxruntime.InferenceSession(path)
    feeds = ({"left": row[None, :4].numpy(), "right": row[None, 4:].numpy()} for row in rows)
    return torch.cat([torch.from_numpy(session.run(["outputs"], feed)[0]) for feed in feeds])


def test_an_own_task_is_scored_in_int8_with_its_own_loss():
    splits = {"train": TensorDataset(*PAIRS[:200]), "val": TensorDataset(*PAIRS[200:])}
    done = own_search(quantize="int8", dataset=splits)
    evolve.export(done, "m.onnx")
    assert int8_weights(onnx.load("m.onnx"))
    loss = nn.functional.mse_loss(outputs_of("m.onnx", X[200:]), PAIRS[200:][2])
    assert float(loss) == pytest.approx(done.best.metrics["valid_loss"], rel=1e-5)
    assert (
        done.best.metrics["valid_loss"]
        != done.best.details["int8"]["float_scores"][0]["valid_loss"]
    )


class Unconvertible(Regressor):
    def forward(self, left, right):
        return super().forward(torch.special.i0e(left), right)


def test_an_own_model_that_onnx_cannot_hold_fails_before_it_is_trained(monkeypatch):
    monkeypatch.delattr(Attempt, "run")
    with pytest.raises(RunError, match="cannot turn this network into ONNX"):
        own_search(quantize="int8", build=Unconvertible)


def test_an_own_task_is_quantised_on_its_data_set():
    own_search()
    ran = run("export", "r", "--out", "m.onnx", "--int8")
    assert "100% of the weights are in int8" in ran.err
    run("export", "r", "--out", "f.onnx")
    found, expected = outputs_of("m.onnx", X), outputs_of("f.onnx", X)
    assert 0 < (found - expected).square().mean() / expected.var() < 0.01


def swept(build):
    def train(config, trial):
        trial.inherit(build(config), (X[:4, :4], X[:4, 4:]))
        return 1.0

    return evolve.sweep(
        train, parameters={"w": {"values": [32]}}, objectives="loss", out="r", **INLINE
    )


def test_a_swept_model_is_quantised_on_given_inputs_and_on_nothing_less():
    done, inputs = swept(Regressor), (X[:, :4], X[:, 4:])
    for given, message in [
        ({}, "--build and --inputs"),
        ({"inputs": (X[:9, :4], X[:9, 4:])}, "holds 9 examples"),
        ({"inputs": (X, X)}, "Running the model on inputs"),
    ]:
        with pytest.raises(UsageError, match=message):
            evolve.export(done, "m.onnx", build=Regressor, int8=True, **given)
    comparison = evolve.export(done, "m.onnx", build=Regressor, int8=True, inputs=inputs)
    assert (comparison.share, comparison.images, comparison.after.valid_acc) == (1, 100, None)
    evolve.export(done, "m")
    expected = evolve.load_model("m", build=Regressor)(*inputs)
    assert 0 < (outputs_of("m.onnx", X) - expected).square().mean() / expected.var() < 0.01
    with pytest.raises(UsageError, match="Remove them"):
        evolve.export(done, "f.onnx", build=Regressor, inputs=inputs)


def test_a_model_that_int8_would_ruin_is_not_written(here):
    class Unscaled(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.layer = nn.Linear(5, config["w"])
            self.layer.weight.data[:, 4] = 0

        def forward(self, left, right):
            return self.layer(torch.cat([left, 1e4 * right[:, :1]], dim=1))

    done = swept(Unscaled)
    with pytest.raises(UsageError, match="no layer that can compute in int8"):
        evolve.export(done, "m.onnx", build=Unscaled, int8=True, inputs=(X[:, :4], X[:, 4:]))
    assert [path.name for path in here.iterdir()] == ["r"]


@pytest.mark.parametrize("epochs", [0, 1])
def test_a_network_that_can_hardly_be_quantised_stays_wholly_in_float(here, monkeypatch, epochs):
    def first_layer_alone(quantiser, *_):
        layers = frozenset(quantiser.layers[:1])
        assert 0 < quantiser.share(layers) < 0.05
        return sensitivity.Choice(quantiser.graph(layers), layers, 0.001, None)

    monkeypatch.setattr(quantised, "choose", first_layer_alone)
    settings = {"space": "pretrained", "models": timm_folder(here / "b", "test_resnet")}
    rig = Rig(here, base=STAGES, quantize="int8", **settings, **{"pretrained.resolutions": 32})
    trained = rig.train(rig.plan.problem.space.openers()[0], budget=Budget(epochs))
    facts = trained.outcome.details["int8"]
    assert not int8_weights(onnx.load_from_string(trained.store.get(trained.blobs["int8"])))
    assert facts["share"] == facts["output_error"] == 0
    assert facts["float_scores"][0].items() <= trained.outcome.metrics.items()


@pytest.mark.parametrize("epochs", [0, 1])
def test_a_network_that_int8_slows_past_the_limit_is_kept_in_float(here, monkeypatch, epochs):
    monkeypatch.setattr(
        quantised, "latency_of_graph", lambda _, graph, __: 1.2 if int8_weights(graph) else 0.9
    )
    settings = {"space": "pretrained", "models": timm_folder(here / "b", "test_resnet")}
    settings |= {"pretrained.resolutions": 32, "quantize": "int8", "max_latency": "1ms"}
    rig = Rig(here, base=STAGES, **settings)
    trained = rig.train(rig.plan.problem.space.openers()[0], budget=Budget(epochs))
    assert (trained.outcome.epochs, trained.outcome.metrics["latency_ms"]) == (epochs, 0.9)
    assert not int8_weights(onnx.load_from_string(trained.store.get(trained.blobs["int8"])))
