"""Real training, in this process."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import evolve
from commands import run
from evolve.errors import RunError
from evolve_trainers.freezing.freezer import find_layers
from training import TINY, TINY_FLAGS, Dense, Rig, digits_folder

SMALL = {"width": 16}


def untimed(outcome):
    details = {name: value for name, value in outcome.details.items() if "second" not in name}
    return replace(outcome, details=details)


def same(first, second, **tolerance):
    torch.testing.assert_close(first, second, **{"rtol": 0, "atol": 0} | tolerance)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"train": {"drop_path": 0.3, "crop": 1, "cutout": 2}, "network.auxiliary": True}, 6),
        ({"space": Dense, "train": {"optimizer": "adamw", "mixup": 0.5, "accumulate": 2}}, 4),
        ({"space": Dense, "epochs": 4, "train": {"freeze_alpha": 0.3}}, 9),
        (
            {"space": Dense, "epochs": 5, "train": {"schedule": "plateau", "patience": 1, "lr": 2}},
            17,
        ),
        ({"space": Dense, "train": {"precision": "fp16"}}, 3),
        ({"space": Dense, "data.folds": 3}, 8),
    ],
    ids=["micro", "adamw", "freezing", "plateau", "fp16", "folds"],
)
def test_a_preempted_trial_ends_with_the_weights_of_an_undisturbed_one(tmp_path, settings, steps):
    rig = Rig(tmp_path, **settings)
    whole = rig.train(SMALL)
    first = rig.train(SMALL, leave_at=steps)
    assert first.outcome is None
    rest = rig.train(SMALL, checkpoint=first.checkpoint)
    assert rest.blobs.keys() == whole.blobs.keys()
    for name in whole.blobs:
        same(rest.tensors(name), whole.tensors(name))
    assert first.reports + rest.reports == whole.reports
    assert untimed(rest.outcome) == untimed(whole.outcome)


def test_a_child_starts_ahead_unless_its_donors_blob_is_corrupt(tmp_path):
    rig = Rig(tmp_path, epochs=5)
    parent = rig.train()
    mutation = {"normal.0.op0": "conv_7x1_1x7", "train.epochs": 1}
    child, scratch = rig.train(mutation, start=parent.start()), rig.train(mutation)
    assert 0.8 < child.outcome.inherited < 1
    assert child.reports[0]["train_loss"] < 0.7 * scratch.reports[0]["train_loss"]

    Path(parent.store.locate(parent.blobs["weights"].name)).write_bytes(b"spoilt")
    orphan = rig.train(mutation, start=parent.start())
    assert orphan.outcome.inherited == 0
    same(orphan.tensors(), scratch.tensors())


def test_each_fold_inherits_from_the_same_fold_and_the_score_is_their_mean(tmp_path):
    rig = Rig(tmp_path, space=Dense, **{"data.folds": 2})
    parent = rig.train(SMALL)
    first, second = (fold["valid_loss"] for fold in parent.outcome.details["folds"])
    assert first != second
    assert parent.outcome.metrics["valid_loss"] == pytest.approx((first + second) / 2)
    child = rig.train(SMALL | {"train.lr": 1e-12}, start=parent.start())
    for name in ("weights", "weights-1"):
        same(child.tensors(name)["1.weight"], parent.tensors(name)["1.weight"], atol=1e-8)


def test_continuing_takes_the_optimiser_along(tmp_path):
    rig = Rig(
        tmp_path,
        space=Dense,
        train={"optimizer": "adamw"},
    )
    parent = rig.train(SMALL, keep="state")
    for mode, steps in (("inherit", 8), ("continue", 16)):
        assert (
            rig.train(SMALL, start=parent.start(mode), keep="state").tensors("optimizer")[
                "1.weight.step"
            ]
            == steps
        )


class Normless(Dense):
    def build(self, genome):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Tanh(), nn.Linear(8, 10))


def test_accumulation_changes_no_update(tmp_path):
    rig = Rig(tmp_path, space=Normless)
    same(rig.train({"train.accumulate": 3}).tensors(), rig.train().tensors(), atol=1e-6)
    with pytest.raises(RunError, match="raise --batch-size"):
        rig.train({"train.accumulate": 17})


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_is_near_to_full_and_stores_full_weights(tmp_path, precision):
    rig = Rig(tmp_path, space=Dense)
    full, mixed = rig.train(SMALL), rig.train(SMALL | {"train.precision": precision})
    assert mixed.outcome.details["precision"] == precision
    losses = [trained.outcome.metrics["train_loss"] for trained in (full, mixed)]
    assert 0 < abs(losses[0] - losses[1]) < 0.2 * losses[0]
    assert mixed.tensors()["1.weight"].dtype == torch.float32


def test_max_weight_clips_xavier_differs_and_divergence_is_named(tmp_path):
    plain = Rig(tmp_path, space=Normless)
    assert plain.train().tensors()["3.weight"].abs().max() > 0.2
    clipped = Rig(tmp_path, space=Normless, max_weight=0.1).train().tensors()
    assert max(tensor.abs().max() for tensor in clipped.values()) == pytest.approx(0.1)
    xavier = Rig(tmp_path, space=Normless, weight_init="xavier").train({"train.lr": 1e-12})
    assert xavier.tensors()["1.bias"].abs().max() < 1e-9
    with pytest.raises(RunError, match="diverged"):
        plain.train({"train.lr": 1e38, "train.weight_decay": 1.0})


def test_images_that_stream_or_stay_on_the_host_train_as_resident_ones_do(tmp_path):
    settings = {
        "space": Dense,
        "dataset": digits_folder(tmp_path / "d", train=30),
        "train.mixup": 1,
    }
    resident, streamed = Rig(tmp_path, **settings), Rig(tmp_path, **settings, data={"cache_gb": 0})
    assert resident.trainer.factory.task.resident
    assert not streamed.trainer.factory.task.resident
    expected = resident.train(SMALL).tensors()
    same(streamed.train(SMALL).tensors(), expected)
    resident.trainer.factory.task.resident = False
    same(resident.train(SMALL).tensors(), expected)


def test_frozen_layers_keep_their_weights_and_the_cache_changes_no_result(tmp_path):
    rig = Rig(tmp_path, space=Dense, epochs=3, train={"frozen": 0.34, "freeze_alpha": 0.5})
    cached, plain = (rig.train(SMALL | {"train.cache_frozen": on}) for on in (True, False))
    assert [t.outcome.details["frozen_cached"] for t in (cached, plain)] == [True, False]
    assert cached.outcome.details["frozen_layers"] == 3
    same(cached.tensors(), plain.tensors(), atol=1e-5)
    shorter = rig.train(SMALL | {"train.epochs": 1}).tensors()
    kept = {name for name, tensor in cached.tensors().items() if torch.equal(tensor, shorter[name])}
    assert {name.partition(".")[0] for name in kept if "weight" in name} == {"1", "2"}
    assert "2.norm.running_mean" in kept


def test_the_cache_skips_the_frozen_layers(tmp_path, monkeypatch):
    rig, seen = Rig(tmp_path, space=Dense, epochs=9, train={"frozen": 1}), []
    forward = nn.BatchNorm1d.forward
    monkeypatch.setattr(
        nn.BatchNorm1d, "forward", lambda m, x: seen.append(len(x)) or forward(m, x)
    )
    rig.train(SMALL)
    assert sum(seen) == 3 * (163 + 2)  # once for each image, after a check on two


def test_no_cache_where_inputs_vary_or_later_layers_read_earlier_ones(tmp_path):
    varied = Rig(tmp_path, space=Dense, train={"frozen": 0.5, "crop": 1}).train(SMALL)
    cells = Rig(tmp_path, train={"frozen": 0.6}).train()
    for trained in (varied, cells):
        assert trained.outcome.details["frozen_layers"] == 2
        assert not trained.outcome.details["frozen_cached"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"), [("resnet18", 8), ("vit_tiny_patch16_224", 12), ("convnext_atto", 12)]
)
def test_layers_are_a_networks_repeated_blocks(name, count):
    import timm

    with torch.device("meta"):
        assert len(find_layers(timm.create_model(name))) == count


@pytest.mark.slow
@pytest.mark.parametrize("space", ["micro", "macro"])
def test_a_joint_search_inherits_across_widths_and_depths(here, space):
    genes = {"train.lr": {"min": 0.02, "max": 0.1, "log": True}, "train.batch_size": [32, 64]}
    genes |= {"network.init_channels": {"min": 3, "max": 12}}
    genes |= {"network.layers": [2, 3, 4]} if space == "micro" else {}
    done = evolve.search(
        TINY | {"genes": genes, "evolution": {"population": 2, "mutations": 8}, "epochs": 1},
        space=space,
        strategy="nsga2",
        trials=7,
        executor="inline",
        quiet=True,
    )
    assert {trial.state for trial in done.trials} == {"complete"}
    children = [(trial, done.trials[trial.donor]) for trial in done.trials[2:]]
    assert all(child.inherited > 0 for child, _ in children)
    width = "network.init_channels"
    assert any(child.genome[width] != donor.genome[width] for child, donor in children)


@pytest.mark.slow
def test_latency_is_an_objective_and_a_network_over_its_limit_is_not_trained(here):
    search = ("search", *TINY_FLAGS, "--executor", "inline", "--trials", 2)
    run(*search, "--objectives", "valid_acc,latency_ms", "--max-latency", "60s", "--out", "a")
    assert all(trial.metrics["latency_ms"] > 0 for trial in evolve.load("a").front)
    assert (
        "over --max-latency" in run(*search, "--max-latency", "0.0001ms", "--out", "b", code=1).err
    )
    for trial in evolve.load("b").trials:
        assert (trial.state, trial.epochs, trial.curves) == ("pruned", 0, {})


@pytest.mark.slow
def test_a_search_prints_its_classes_and_splits_before_its_first_trial(here):
    photos = digits_folder(here / "photos", train=7, valid=2, test=1)
    flags = ("--dataset", photos, "--trials", 1, "--executor", "inline", "--out", "r")
    before, _ = run("search", *TINY_FLAGS, *flags).err.split("trial 0", 1)
    assert "Data: 21 train, 6 validation, 3 test; 3 classes: one, two, zero" in before


@pytest.mark.slow
def test_a_dry_run_times_a_few_steps(here):
    (here / "digits").mkdir()  # which must not be taken for the default data set
    printed = run("search", *TINY_FLAGS, "--executor", "inline", "--dry-run").out
    assert "preset: quick" in printed
    assert "for 24 trials" in printed.splitlines()[-1]
    assert list(here.iterdir()) == [here / "digits"]
