"""Linear probes, fitted heads, frozen norms and distillation."""

import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from evolve.core import Budget
from evolve_trainers.probing.ridge import fit_head
from evolve_trainers.weights.files import pack
from training import STAGES, Rig, timm_folder, vit_folder

PROBE = {"budget": Budget(0), "teaches": True}


@given(st.integers(0, 99), st.sampled_from([5, 300]), st.floats(1e-3, 1e3))
def test_a_head_separates_what_can_be_whatever_the_features_number_and_scale(seed, width, scale):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(120) % 3
    features = 0.1 * torch.randn(120, width, generator=generator)
    features += 2 * (torch.arange(width) % 3 == labels[:, None])
    features[:, 3] = 7
    head = fit_head(scale * features[:60], labels[:60], 3)
    assert (head(scale * features[60:]).argmax(dim=1) == labels[60:]).all()


def test_a_head_is_unsure_of_labels_that_the_features_do_not_tell():
    generator = torch.Generator().manual_seed(0)
    features, labels = torch.randn(400, 500, generator=generator), torch.arange(400) % 2
    logits = fit_head(features[:200], labels[:200], 2)(features[200:])
    assert float(functional.cross_entropy(logits, labels[200:])) == pytest.approx(0.693, abs=0.03)
    assert fit_head(torch.zeros(4, 3), labels[:4], 2)(torch.zeros(1, 3)).isfinite().all()


def rig_of(folder, model=None, **settings):
    settings = {
        "space": "pretrained",
        "models": [model or timm_folder(folder / "m", "test_resnet")],
        "pretrained.resolutions": 32,
        "data.limit": 400,
        "train.precision": "fp32",
    } | settings
    rig = Rig(folder, base=STAGES, **settings)
    rig.genome = rig.plan.problem.space.openers()[0] | {"train.lr": 1e-7, "train.frozen": 0}
    return rig


def rescored(rig, trained):
    factory = rig.trainer.factory
    model = factory.network(trained.job.genome, 0)
    model.load_state_dict(trained.tensors())
    return factory.start(model, factory.recipe({}), 0).evaluate()


@pytest.mark.slow
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_probes_stored_network_scores_what_it_reported(tmp_path, library):
    rig = rig_of(tmp_path, vit_folder(tmp_path / "v") if library == "transformers" else None)
    probed = rig.train(**PROBE)
    assert (probed.outcome.epochs, probed.outcome.metrics["valid_acc"] > 25) == (0, True)
    for name, value in rescored(rig, probed).items():
        assert probed.outcome.metrics[name] == pytest.approx(value, abs=1e-2)


@pytest.mark.slow
def test_one_pass_scores_each_depth_as_its_own_probe_would(tmp_path):
    rig = rig_of(tmp_path)
    scores = rig.train(**PROBE).outcome.details["probes"]
    assert list(scores) == ["2", "3"]
    for depth, score in scores.items():
        cut = rig.train({"depth": int(depth)}, **PROBE)
        assert rescored(rig, cut)["valid_acc"] == pytest.approx(score, abs=1e-2)


@pytest.mark.slow
def test_no_folds_teacher_has_seen_its_validation_examples(tmp_path):
    rig = rig_of(tmp_path, **{"data.min_valid": 200})
    probed, task = rig.train(**PROBE), rig.trainer.factory.task
    assert task.folds == len(probed.outcome.details["folds"]) == 3
    for fold, name in enumerate(["logits", "logits-1", "logits-2"]):
        rows = task.bound(None, fold).fold
        assert np.array_equal(np.sort(probed.tensors(name)["rows"]), rows.train)


@pytest.mark.slow
def test_a_probe_without_time_reads_all_validation_and_few_training_examples(tmp_path):
    rig = rig_of(tmp_path)
    examples = rig.train(budget=Budget(0, seconds=0)).outcome.details["examples"]
    assert rig.plan.workload.data.valid_size + 100 <= examples < 250


@pytest.mark.slow
def test_a_probes_speed_leaves_out_its_pauses_for_other_workers(tmp_path, monkeypatch):
    rig, pauses, monotonic = rig_of(tmp_path), [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(pauses))
    monkeypatch.setattr(rig.trainer.factory.device.cores, "give_way", lambda: pauses.append(1e4))
    assert 0 < rig.train(**PROBE).outcome.details["pass_seconds"] < 1e4 < sum(pauses)


@pytest.mark.slow
def test_training_starts_from_a_fitted_head_and_can_leave_the_norms_alone(tmp_path):
    rig = rig_of(tmp_path, **{"train.freeze_norms": True})
    probed, fitted, drawn = rig.train(**PROBE), rig.train(), rig.train({"train.fit_head": False})
    accuracy = probed.outcome.metrics["valid_acc"]
    assert fitted.outcome.metrics["valid_acc"] == pytest.approx(accuracy, abs=3)
    assert drawn.outcome.metrics["valid_acc"] < accuracy / 2
    thawed, name = rig.train({"train.freeze_norms": False}), "backbone.bn1.running_mean"
    assert torch.equal(fitted.tensors()[name], probed.tensors()[name])
    assert not torch.equal(thawed.tensors()[name], probed.tensors()[name])


@pytest.mark.slow
@pytest.mark.parametrize("mixup", [0, 0.2])
def test_a_student_follows_its_teacher_even_against_the_labels(tmp_path, mixup):
    rig = Rig(tmp_path, base=STAGES, space="training:Dense", epochs=8, **{"train.mixup": mixup})
    teacher = rig.train(teaches=True)
    taught = teacher.tensors("logits")
    assert (
        taught["logits"].argmax(1) == rig.trainer.factory.task.labels[taught["rows"]]
    ).sum() > 100
    wrong = rig.setup.store.put("wrong", pack(taught | {"logits": taught["logits"].roll(1, 1)}))

    def accuracy(blob, share):
        student = rig.train({"train.distill": share}, teacher_blobs={"logits": blob})
        return student.outcome.metrics["valid_acc"]

    assert accuracy(wrong, 1.0) < 20 < 60 < accuracy(teacher.blobs["logits"], 1.0)
    assert accuracy(wrong, 0.0) == teacher.outcome.metrics["valid_acc"]
