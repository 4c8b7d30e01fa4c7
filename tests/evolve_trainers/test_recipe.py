"""Each part of the recipe, against an independent reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torch.nn import functional

from evolve.core.job import Placement
from evolve.settings.training import TrainSettings
from evolve_trainers.augmentation import Augmentation
from evolve_trainers.data import Fold
from evolve_trainers.devices import Device
from evolve_trainers.tasks.classification import Classification
from evolve_trainers.tasks.task import Batch
from evolve_trainers.training.optimizers import make_optimizer
from evolve_trainers.training.schedule import Schedule
from networks import seeds
from training import Block, Dense, Rig


def scored(seed, count=23, classes=4):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes - 1, (count,), generator=generator)
    fold = Fold(np.arange(0), np.arange(count))
    task = Classification(labels.numpy(), classes, [fold], Device(Placement()))
    return task, 3 * torch.randn(count, classes, generator=generator), labels


def batch_of(task, rows):
    return Batch(None, task._targets(rows), rows)


@given(seeds, st.integers(1, 30))
@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_metrics_equal_scikit_learns_whatever_the_batch_size(seed, batch_size):
    task, logits, labels = scored(seed)
    draws = task.valid_draws(batch_size)
    assert len({len(drawn) for drawn in draws}) == 1
    tally = sum(task.tally(logits[rows[:, 0]], batch_of(task, rows[:, 0])) for rows in draws)
    guesses = logits.argmax(dim=1)
    expected = {
        "valid_acc": 100 * metrics.accuracy_score(labels, guesses),
        "valid_loss": functional.cross_entropy(logits, labels).item(),
        "balanced_acc": 100 * metrics.balanced_accuracy_score(labels, guesses),
        "macro_f1": 100 * metrics.f1_score(labels, guesses, average="macro"),
    }
    assert task.metrics(tally.double()) == pytest.approx(expected, rel=1e-5)


def test_losses():
    task, logits, labels = scored(0)
    batch = batch_of(task, torch.arange(len(labels)))
    each = functional.cross_entropy(logits, labels, reduction="none")
    for recipe, output, expected in [
        ({}, logits, each.mean()),
        ({"auxiliary_weight": 0.5}, (logits, logits), 1.5 * each.mean()),
        ({"focal_gamma": 2}, logits, ((1 - (-each).exp()) ** 2 * each).mean()),
        (
            {"label_smoothing": 0.2},
            logits,
            functional.cross_entropy(logits, labels, label_smoothing=0.2),
        ),
    ]:
        torch.testing.assert_close(task.loss(output, batch, TrainSettings(**recipe)), expected)


@given(seeds, st.integers(0, 3), st.booleans())
def test_shifts_and_flips_equal_padding_and_cropping(seed, crop, flip):
    pixels = torch.arange(1, 4 * 5 * 6 * 2 + 1).view(4, 5, 6, 2)
    augmentation = Augmentation(crop, flip)
    draws = torch.from_numpy(
        augmentation.draw(np.array([3, 0, 2]), 5, 6, np.random.default_rng(seed))
    )
    gathered = augmentation.shift(pixels[draws[:, 0]], draws)
    for image, (row, down, right, mirrored, *_) in zip(gathered, draws.tolist(), strict=True):
        padded = functional.pad(pixels[row], (0, 0, crop, crop, crop, crop))
        expected = padded[crop + down :, crop + right :][:5, :6]
        assert torch.equal(image, expected.flip(1) if mirrored else expected)


def test_cutout_blanks_a_square():
    images = Augmentation(cutout=3).cut_out(
        torch.ones(1, 8, 8, 1), torch.tensor([[0, 0, 0, 0, 4, 0]])
    )
    assert (images[0, :, :, 0] == 0).nonzero().tolist() == [
        [r, c] for r in (3, 4, 5) for c in (0, 1)
    ]


def test_digits_are_not_augmented_and_mixup_blends_images_as_it_blends_labels(tmp_path):
    task = Rig(tmp_path).trainer.factory.task
    assert task.deterministic(TrainSettings())
    recipe = TrainSettings(mixup=1.0, batch_size=16)
    drawn = task.train_draws(recipe, seed=1)[0]
    mixed, own, partners = (task.batch([d], recipe) for d in (drawn, drawn[:, :1], drawn[:, 6:7]))
    weights = drawn[:, -1:] / 2**16
    assert weights.std() > 0.1
    torch.testing.assert_close(mixed.targets, torch.lerp(partners.targets, own.targets, weights))
    blend = torch.lerp(partners.inputs, own.inputs, weights[:, :, None, None])
    torch.testing.assert_close(mixed.inputs, blend)


def test_schedules():
    def rates(start=None, losses=(), **recipe):
        schedule = Schedule.of(TrainSettings(lr=1, **recipe), 6, start)
        return [schedule.lr(step, losses) for step in range(6)]

    assert rates(schedule="step") == pytest.approx([1, 1, 0.1, 0.1, 0.01, 0.01])
    assert rates(schedule="linear", warmup=1 / 3) == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert rates()[::3] == pytest.approx([1, 0.5])
    assert rates(schedule="plateau", losses=[3, 2, 2.5, 1])[0] == 1
    assert rates(schedule="plateau", losses=[3, 2, 2.5, 2, 1])[0] == 0.1
    assert rates("inherit", schedule="constant", child_warmup=1 / 3)[:3] == [0.5, 1, 1]
    assert rates("continue", schedule="constant", warmup=0.5) == [1] * 6


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("decay_norms", [False, True])
def test_norms_and_biases_decay_only_if_asked(optimizer, decay_norms):
    block = Block(3)
    before = block.linear.weight.clone()
    for parameter in block.parameters():
        parameter.grad = torch.zeros_like(parameter)
    recipe = TrainSettings(optimizer=optimizer, lr=1, weight_decay=0.5, decay_norms=decay_norms)
    if optimizer == "muon":  # which decays at once as much as SGD's momentum does in the end
        recipe = recipe.model_copy(update={"weight_decay": 0.5 * (1 - recipe.momentum)})
    make_optimizer(block, recipe, fused=True).step()
    torch.testing.assert_close(block.linear.weight, before / 2)
    assert block.norm.weight.tolist() == [0.5 if decay_norms else 1] * 3


@pytest.mark.slow
def test_a_compiled_network_trains_to_the_same_weights(tmp_path):
    from torch._dynamo.utils import counters

    rig, narrow = Rig(tmp_path, space=Dense), {"width": 16}
    plain, graphs = rig.train(narrow), counters["stats"]["unique_graphs"]
    compiled = rig.train(narrow | {"train.compile": True})
    assert counters["stats"]["unique_graphs"] > graphs
    torch.testing.assert_close(compiled.tensors(), plain.tensors(), atol=1e-4, rtol=1e-3)
