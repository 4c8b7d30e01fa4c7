"""A teacher labels the unlabelled examples once, and its pupils learn from them."""

import shutil

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import evolve
from cluster import ray_cluster
from commands import refused, run
from evolve.core import Budget
from evolve_trainers.weights.files import pack
from training import STAGES, Rig, timm_folder

LABELS = {"teaches": True, "pseudo_labels": True}


@pytest.fixture
def digits(here):
    """100 labelled digits, and 600 others in a file of their own."""
    found = load_digits()
    order = np.random.default_rng(0).permutation(len(found.target))
    images, labels = (15 * found.images[order]).astype(np.uint8), found.target[order]
    np.savez("few.npz", x=images[:100], y=labels[:100])
    np.savez("more.npz", x=images[100:700])
    return {"dataset": "few.npz", "unlabeled": "more.npz", "time": "1h", "stream": "cpu"}


def rig_of(folder, **settings):
    base = {name: value for name, value in STAGES.items() if name not in ("epochs", "data.limit")}
    return Rig(folder, base=base, **{"strategy": "timed", "space": "training:Dense"} | settings)


def pretrained(folder):
    model = timm_folder(folder / "m", "test_resnet")
    settings = {"space": "pretrained", "strategy": "screening", "models": [model]}
    return settings | {"pretrained.resolutions": [16, 32], "train.precision": "fp32"}


@pytest.mark.slow
@pytest.mark.parametrize("mixup", [0, 0.2])
def test_a_pupil_follows_the_pseudo_labels_even_against_the_labels(here, digits, mixup):
    rig = rig_of(here, **digits, **{"train.mixup": mixup})
    name, budget = rig.plan.workload.data.pseudo_labels_blob, Budget(40)
    teacher = rig.train(budget=budget, **LABELS)
    pseudo = teacher.tensors(name)
    assert sorted(pseudo["rows"].tolist()) == list(range(100, 700))
    assert teacher.outcome.details["pseudo_labeled"] == 600
    wrong = rig.setup.store.put("wrong", pack(pseudo | {"logits": 9 * pseudo["logits"].roll(1, 1)}))

    def accuracy(blobs):
        return rig.train(budget=budget, teacher_blobs=blobs).outcome.metrics["valid_acc"]

    assert accuracy(teacher.blobs | {name: wrong}) < 40 < 75 < accuracy(teacher.blobs)
    of_other_data = {"logits": teacher.blobs["logits"], "logits-unlabeled-0": wrong}
    assert accuracy(of_other_data) > 75


def test_epochs_keep_their_length_and_take_the_pseudo_labelled_rows_in_turn(here, digits):
    factory = rig_of(here, **digits).trainer.factory
    task = factory.task
    recipe = factory.recipe({}).model_copy(update={"batch_size": len(task.fold.train)})
    assert task.train_draws(recipe, 0)[..., 0].max() < 100
    taught = task.taught(torch.arange(100, 400), torch.zeros(300, 10))
    epochs = torch.stack([taught.train_draws(recipe, n, n)[..., 0].flatten() for n in range(5)])
    assert epochs.shape == (5, len(task.fold.train))
    drawn = epochs[epochs >= 100].tolist()
    assert len(set(drawn)) == len(drawn) == 5 * int(0.75 * len(task.fold.train))
    assert max(drawn) < 400
    assert np.isin(epochs[epochs < 100], task.fold.train).all()


@pytest.mark.slow
def test_a_pupil_that_is_interrupted_ends_with_the_same_weights(here, digits):
    rig = rig_of(here, **digits)
    job = {"budget": Budget(4), "teacher_blobs": rig.train(budget=Budget(4), **LABELS).blobs}
    resumed = rig.train(checkpoint=rig.train(leave_at=3, **job).checkpoint, **job)
    torch.testing.assert_close(resumed.tensors(), rig.train(**job).tensors(), rtol=0, atol=0)


@pytest.mark.slow
def test_a_teacher_without_time_labels_only_a_few(here, digits):
    taught = rig_of(here, **digits).train(budget=Budget(1, seconds=0), **LABELS)
    assert 256 <= taught.outcome.details["pseudo_labeled"] < 300


@pytest.mark.slow
def test_each_fold_fits_its_head_to_the_pseudo_labels_of_its_own_teacher(here, digits):
    rig = rig_of(here, **digits, **pretrained(here), **{"data.min_valid": 40})
    rig.genome = rig.plan.problem.space.openers()[0] | {"train.lr": 1e-7}
    name, teacher = rig.plan.workload.data.pseudo_labels_blob, rig.train(budget=Budget(0), **LABELS)
    first, second = teacher.tensors(name), teacher.tensors(f"{name}-1")
    assert not torch.allclose(first["logits"], second["logits"])
    wrong = rig.setup.store.put("wrong", pack(second | {"logits": 9 * second["logits"].roll(1, 1)}))
    pupil = rig.train(budget=Budget(1), teacher_blobs=teacher.blobs | {f"{name}-1": wrong})
    taught, misled = (fold["valid_acc"] for fold in pupil.outcome.details["folds"])
    assert misled < 30 < 60 < taught


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pretrained", "scratch"])
def test_a_search_learns_from_a_teacher_over_its_limit_also_after_a_resume(here, digits, kind):
    settings = digits | {"executor": "inline", "workers": 1, "data.min_valid": 0}
    settings |= {"data.unlabeled_limit": 40, "data.limit": 60}
    if kind == "pretrained":
        settings |= pretrained(here) | {"max_flops": "1M", "trials": 1}
    else:
        settings |= {"max_params": "3k", "trials": 2}
    evolve.search(settings, out="r")
    is_unused = kind == "pretrained"  # whose one trial was a probe
    assert ("No trial has learnt from the unlabelled" in run("resume", "r").err) == is_unused
    shutil.move("more.npz", "moved.npz")
    assert "--unlabeled" in refused("resume", "r")
    said = run("resume", "r", "--unlabeled", "moved.npz", "--trials", 4).err
    assert "40 unlabelled" in said and "No trial has learnt" not in said
    done = evolve.load("r")
    (teacher,) = (trial for trial in done.trials if trial.pseudo_labels)
    assert teacher.over_limit and teacher not in done.front
    pupils = [trial for trial in done.trials if trial.teacher == teacher.id]
    assert {trial.details["pseudo_labels_used"] for trial in pupils} == {40}

    np.savez("moved.npz", x=np.load("moved.npz")["x"][:50])
    assert "unlabelled data is not what" in refused("resume", "r", "--trials", 9)
    run("export", "r", "--out", "model")


@pytest.mark.slow
@pytest.mark.ray
def test_a_worker_on_ray_reads_the_unlabeled_examples_and_learns_from_them(here, digits):
    settings = digits | pretrained(here) | {"max_flops": "1M", "data.min_valid": 0}
    settings |= {"data.unlabeled_limit": 40, "data.limit": 60, "trials": 4, "executor": "ray"}
    with ray_cluster(here / "cluster", CPU=1) as cluster:
        done = evolve.search(settings, ray_address=cluster.address, out="r")
    assert any(trial.details.get("pseudo_labels_used") == 40 for trial in done.trials)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--unlabeled", "a"), "Give --time"),
        (("--unlabeled", "a", "--time", "1m", "--epochs", 2), "chooses none"),
        (("--unlabeled", "a", "--time", "1m", "--set", "train.distill=0"), "train.distill above 0"),
        (("--unlabeled", "a", "--time", "1m", "--set", "trainer=toy:train"), "own trainer"),
        (("--unlabeled", "a", "--time", "1m"), "no file or folder at a"),
        (("--set", "data.unlabeled_limit=5"), "needs --unlabeled"),
    ],
)
def test_unlabeled_data_is_refused_where_nothing_would_learn_from_it(here, flags, message):
    assert message in refused("search", *flags)
    assert not list(here.iterdir())
