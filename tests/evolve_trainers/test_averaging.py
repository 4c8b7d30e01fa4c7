"""The mean of the folds' networks, which is what a fine-tuned trial or a probe exports."""

import json
import math
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import evolve
from evolve.core import Budget, Start
from evolve_trainers import data
from evolve_trainers.averaging import checked_mean, mean_of
from evolve_trainers.export.onnx import Session
from training import STAGES, Rig, digits_folder, timm_folder

NAMES = ("weights", "weights-1", "weights-2")


@given(st.integers(0, 99), st.integers(2, 5))
def test_only_float_tensors_that_differ_are_averaged(seed, count):
    learnt = torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))
    folds = [
        {"learnt": row, "frozen": learnt[0], "steps": torch.tensor(number)}
        for number, row in enumerate(learnt)
    ]
    torch.testing.assert_close(mean_of(folds), {"learnt": learnt.sum(dim=0) / count})


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("averaging")
    return STAGES | {
        "space": "pretrained",
        "models": timm_folder(folder / "m", "test_resnet"),
        "dataset": digits_folder(folder / "photos", train=40, test=10),
        "pretrained.resolutions": 32,
        "pretrained.inherit": True,
        "data.folds": 3,
        "train.lr": 1e-4,
        "train.frozen": 0.5,
        "train.freeze_norms": True,
        "train.precision": "fp32",
    }


def rig_of(folder, settings, **changes):
    rig = Rig(folder, base=settings, **changes)
    rig.genome = rig.plan.problem.space.completed(rig.genome | {"resolution": 32})
    return rig


@pytest.mark.slow
def test_a_fine_tuning_stores_the_mean_beside_each_folds_own_weights(tmp_path, settings):
    trained = rig_of(tmp_path, settings).train()
    folds, average = list(map(trained.tensors, NAMES)), trained.tensors("average")
    assert 0 < len(average) < len(folds[0])
    for name, first in folds[0].items():
        expected = sum(fold[name] for fold in folds) / 3 if first.is_floating_point() else first
        torch.testing.assert_close(average.get(name, first), expected)


@pytest.mark.slow
def test_a_child_never_starts_from_the_mean_which_has_seen_its_validation_data(tmp_path, settings):
    rig = rig_of(tmp_path, settings)
    parent = rig.train()
    blobs = {name: blob for name, blob in parent.blobs.items() if name != "average"}
    with_mean = rig.train(start=parent.start())
    without = rig.train(start=Start(0, parent.job.genome, blobs))
    assert with_mean.outcome.inherited == 1
    assert with_mean.outcome.metrics == without.outcome.metrics


@pytest.mark.slow
def test_folds_in_different_basins_are_not_averaged(tmp_path, settings):
    rig = rig_of(tmp_path, settings)
    trained, factory = rig.train(), rig.trainer.factory
    model, folds = factory.network(rig.genome, 0), list(map(trained.tensors, NAMES))
    training = factory.start(model, factory.recipe(rig.genome), 0)
    tasks = [factory.bound(factory.task, model, fold) for fold in range(3)]
    assert checked_mean(training, tasks, folds)
    stranger = factory.space.build(rig.genome).state_dict()
    assert checked_mean(training, tasks, [*folds[:2], stranger]) is None


@pytest.mark.slow
def test_a_mean_that_only_guesses_does_not_replace_an_overconfident_network(tmp_path, settings):
    rig = rig_of(tmp_path, settings)
    factory, first = rig.trainer.factory, rig.train().tensors()
    model = factory.network(rig.genome, 0)
    training = factory.start(model, factory.recipe(rig.genome), 0)
    tasks = [factory.bound(factory.task, model, fold) for fold in range(3)]
    weight, bias = (n for n, p in model.named_parameters() if p in {*model.heads()[0].parameters()})
    first[bias] = first[bias] + torch.tensor([4.0, 0, 0])
    sure = first | {name: 100 * first[name] for name in (weight, bias)}
    opposite = sure | {name: -sure[name] for name in (weight, bias)}
    training.engine.load(sure, {})
    scores = [training.evaluate(task) for task in tasks]
    assert sum(s["valid_loss"] for s in scores) / 3 > math.log(3)
    assert sum(s["valid_acc"] for s in scores) / 3 > 45
    assert checked_mean(training, tasks, [sure, opposite]) is None


@pytest.mark.slow
def test_a_probes_mean_head_gives_the_mean_of_its_folds_logits(tmp_path, settings):
    rig = rig_of(tmp_path, settings, **{"data.folds": 2})
    probed, factory = rig.train(budget=Budget(0), teaches=True), rig.trainer.factory
    own = probed.tensors("logits-1")  # the second fold's, for the rows that it trains on
    model, recipe = factory.network(rig.genome, 0).eval(), factory.recipe(rig.genome)
    inputs = factory.task.batch(next(factory.task.fetch([own["rows"][:, None]], recipe)), recipe)[0]
    model.load_state_dict(probed.tensors())
    expected = (model(inputs) + own["logits"]) / 2
    model.load_state_dict(probed.tensors() | probed.tensors("average"))
    torch.testing.assert_close(model(inputs), expected, atol=1e-2, rtol=0)


@pytest.fixture(scope="module")
def searched(tmp_path_factory, settings):
    more = {"trials": 1, "executor": "inline", "workers": 1, "quiet": True}
    return evolve.search(settings, out=tmp_path_factory.mktemp("averaged") / "r", **more)


def stored(run, name):
    return safetensors.torch.load(run.store.get(run.best.blobs[name]))


@pytest.mark.slow
@pytest.mark.usefixtures("here")
def test_every_export_has_the_mean_and_says_whose_its_scores_are(searched):
    for name in "m", "m.onnx":
        evolve.export(searched, name)
    exported = safetensors.torch.load_file("m/model.safetensors")
    torch.testing.assert_close(exported, stored(searched, "weights") | stored(searched, "average"))
    images = torch.rand(4, 1, 16, 16)
    logits = Session(Path("m.onnx").read_bytes())(images)
    torch.testing.assert_close(logits, evolve.load_model("m")(images), atol=1e-3, rtol=0)
    card = json.loads(Path("m/model.json").read_text())
    assert card["metrics"]["valid_loss"] == pytest.approx(searched.best.metrics["valid_loss"])
    assert "the mean of 3 networks" in Path("m.README.md").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("here")
def test_an_int8_export_of_the_mean_reports_the_score_of_the_first_folds_network(searched):
    comparison = evolve.export(searched, "m.onnx", int8=True)
    assert comparison.before.valid_acc == pytest.approx(
        searched.best.details["folds"][0]["valid_acc"]
    )
    assert "the scores are the first one's" in Path("m.README.md").read_text()
    evolve.export(searched, "m")
    images = torch.tensor(data.load(searched.settings).images.pixels).permute(0, 3, 1, 2) / 255
    logits, mean = Session(Path("m.onnx").read_bytes())(images), evolve.load_model("m")
    from_mean = functional.mse_loss(logits, mean(images))
    mean.network.load_state_dict(stored(searched, "weights"))
    assert from_mean < functional.mse_loss(logits, mean(images))


@pytest.mark.slow
@pytest.mark.usefixtures("here")
def test_a_retraining_exports_the_weights_that_it_tested(searched):
    final = evolve.retrain(searched, epochs=1, out="final", quiet=True)
    assert len(final.best.details["folds"]) == 3
    assert "test_acc" in final.best.metrics
    assert "average" not in final.best.blobs
