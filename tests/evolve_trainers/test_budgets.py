"""Budgets in parts of an epoch and in seconds, and the optimiser for short training."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from evolve.core import Budget
from evolve_trainers import attempt
from evolve_trainers.training import stopwatch
from evolve_trainers.training.muon import MATRIX_SCALE, Muon, Packing
from evolve_trainers.training.state import Training
from tape import Tape
from training import Dense, Interrupted, Rig

SMALL = {"width": 16}


@pytest.fixture
def rates(monkeypatch):
    """Each step's rate. Every step takes one second of the clock that budgets are read by."""
    seen, step = [], Training.step

    def noted(training):
        step(training)
        seen.append(training.engine.rates[0].item())

    monkeypatch.setattr(Training, "step", noted)
    left = property(lambda self: (self.job.budget.seconds or float("inf")) - len(seen))
    monkeypatch.setattr(Interrupted, "seconds_left", left, raising=False)
    return seen


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path, space=Dense, train={"schedule": "linear", "lr": 0.1})


def test_a_part_of_an_epoch_is_trained_and_scored(rig, rates):
    done = rig.train(SMALL, budget=Budget(1.5, hold=0.5))
    assert rates == pytest.approx([0.1, 0.1, 0.1, 0.1, 0.2 / 3, 0.1 / 3])
    assert (done.outcome.epochs, len(done.reports)) == (1.5, 2)


@pytest.mark.parametrize("leave_at", [None, 17])
def test_a_schedule_is_squeezed_into_its_seconds(rig, rates, leave_at):
    done = rig.train(SMALL, budget=Budget(100, seconds=40), leave_at=leave_at)
    if leave_at:
        done = rig.train(SMALL, budget=Budget(100, seconds=40), checkpoint=done.checkpoint)
    assert 38 <= len(rates) <= 40
    assert rates == sorted(rates, reverse=True)
    assert rates[20] == pytest.approx(0.05, abs=0.01)
    assert rates[-1] < 0.005
    assert done.outcome.epochs == len(rates) / 4


def test_the_time_that_capturing_takes_is_not_taken_for_the_pace(rig, rates):
    def slow_capture(function):
        rates.extend([None] * 20)
        return Tape(function)

    rig.trainer.factory.device.capture = slow_capture
    done = rig.train(SMALL, budget=Budget(100, seconds=60))
    assert done.outcome.details["step"] == "captured"
    assert 58 <= len(rates) <= 60
    assert rates[40] == pytest.approx(0.05, abs=0.01)


def test_seconds_to_spare_change_nothing(rig, rates):
    timed, plain = (rig.train(SMALL, budget=Budget(13, seconds)) for seconds in (999, None))
    torch.testing.assert_close(timed.tensors(), plain.tensors(), rtol=0, atol=0)


def test_a_very_short_trial_is_scored_with_settled_norms(tmp_path, rates):
    rig = Rig(
        tmp_path, base={"stream": "cpu"}, space="stages", train={"optimizer": "muon", "lr": 0.2}
    )
    genome = rig.plan.problem.parse("resnet8")
    timed, plain = (rig.train(genome, budget=Budget(0.7, s)).outcome for s in (999, None))
    assert timed.metrics["valid_loss"] < 0.8 * plain.metrics["valid_loss"]


@pytest.mark.parametrize("symmetric", [False, True])
def test_mirroring_is_used_only_where_the_donor_shows_it_harmless(tmp_path, symmetric):
    images, labels = load_digits().images, load_digits().target
    images = (images + images[:, :, ::-1]) / 2 if symmetric else images
    np.savez(tmp_path / "d.npz", x_train=(15 * images).astype(np.uint8), y_train=labels)
    data = {"stream": "cpu", "dataset": str(tmp_path / "d.npz"), "epochs": 2}
    rig = Rig(tmp_path, base=data, space=Dense, train={"flip": "auto", "lr": 0.1})
    parent = rig.train(SMALL)
    child = rig.train(SMALL, start=parent.start())
    assert "flip" not in parent.outcome.details
    assert child.outcome.details.get("flip", False) == symmetric


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (24, 6)])
def test_muon_steps_about_equally_far_in_every_direction(shape):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = torch.randn(shape) * torch.logspace(0, 1, shape[0]).view(
        -1, *[1] * (len(shape) - 1)
    )
    optimizer = Muon(
        [{"params": [weight], "orthogonal": True, "weight_decay": 0}], 1.0, 0.9, Packing()
    )
    optimizer.step()
    step = -weight.detach().flatten(1)
    values = (
        torch.linalg.svdvals(step) / MATRIX_SCALE / max(1, step.shape[0] / step.shape[1]) ** 0.5
    )
    assert 0.6 < values.min() <= values.max() < 1.3
    assert (step * weight.grad.flatten(1)).sum() > 0


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=5))
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_muon_takes_the_same_steps_however_it_packs_the_matrices(padded, in_place, sides):
    def trained(groups):
        generator = torch.Generator().manual_seed(0)
        weights = [torch.randn(*side, 2, 1, generator=generator) for side in sides * 2]
        weights = [torch.nn.Parameter(w.to(memory_format=torch.channels_last)) for w in weights]
        strides, optimizer = [weight.stride() for weight in weights], groups(weights)
        for step in range(3):
            for weight in weights[step // 2 :]:  # the first is frozen for the last step
                weight.grad = torch.randn(weight.shape, generator=generator)
            optimizer.step()
            optimizer.zero_grad()
        assert [weight.stride() for weight in weights] == strides
        return weights, [optimizer.state[weight] for weight in weights]

    def muon(groups, packing):
        options = {"orthogonal": True, "weight_decay": 0.01}
        return Muon([{"params": group, **options} for group in groups], 0.1, 0.9, packing)

    together = trained(lambda weights: muon([weights], Packing(torch.float32, padded, in_place)))
    apart = trained(lambda weights: muon([[w] for w in weights], Packing(in_place=False)))
    torch.testing.assert_close(together, apart)


def test_muon_skips_a_step_that_overflowed_in_fp16():
    weight, scaler = torch.nn.Parameter(torch.ones(4, 6)), torch.GradScaler("cpu")
    group = {"params": [weight], "orthogonal": True, "weight_decay": 0.1}
    optimizer, seen = Muon([group], 0.1, 0.9, Packing()), []
    for factor in (1, float("inf"), 1):
        scaler.scale(factor * weight.square().sum()).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        seen.append(torch.cat([weight.detach(), optimizer.state[weight]["momentum_buffer"]]))
    assert seen[0].equal(seen[1])
    assert (seen[2][:4] < seen[1][:4]).all()


def test_a_trial_reports_its_start_up_apart_from_its_steady_speeds(tmp_path, monkeypatch):
    clock, shapes = SimpleNamespace(now=0.0), set()
    for module in (stopwatch, attempt):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def take_time(module, inputs):
        """An example takes 3 ms to train on and 1 ms to validate on. A new shape takes 5 s."""
        if isinstance(module, torch.nn.Flatten):
            clock.now += len(inputs[0]) * (0.003 if module.training else 0.001)
            clock.now += 5 * ((inputs[0].shape, module.training) not in shapes)
            shapes.add((inputs[0].shape, module.training))

    rig = Rig(tmp_path, space=Dense, epochs=3)
    with torch.nn.modules.module.register_module_forward_pre_hook(take_time):
        details = rig.train(SMALL).outcome.details
    assert details["startup_seconds"] == pytest.approx(10)
    assert details["train_examples_per_second"] == pytest.approx(1 / 0.003, rel=0.001)
    assert details["valid_examples_per_second"] == pytest.approx(1 / 0.001, rel=0.001)


def test_validating_less_often_changes_only_the_number_of_reports(rig):
    each, sparse = (rig.train(SMALL, budget=Budget(7, validate_every=n)) for n in (1, 3))
    assert [report["valid_loss"] for report in sparse.reports] == [
        each.reports[epoch]["valid_loss"] for epoch in (2, 5, 6)
    ]
    mean = sum(report["train_loss"] for report in each.reports[:3]) / 3
    assert sparse.reports[0]["train_loss"] == pytest.approx(mean)
    assert sparse.outcome.epochs == 7


def test_a_jobs_recipe_replaces_the_runs_settings(rig, rates):
    rig.train(SMALL, budget=Budget(1), recipe={"lr": 0.05, "batch_size": 16})
    assert (len(rates), rates[0]) == (8, pytest.approx(0.05))
