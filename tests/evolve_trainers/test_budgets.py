"""Budgets in parts of an epoch and in seconds, and the optimiser for short training."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from evolve.core import Budget
from evolve_trainers.training import timer
from evolve_trainers.training.engine import Engine
from evolve_trainers.training.muon import MATRIX_SCALE, Muon
from tape import Tape
from training import Dense, Interrupted, Rig

SMALL = {"width": 16}


@pytest.fixture
def rates(monkeypatch):
    """Each step's rate. Every step takes one second of the clock that budgets are read by."""
    seen, set_rate = [], Engine.set_rate
    monkeypatch.setattr(Engine, "set_rate", lambda self, lr: (seen.append(lr), set_rate(self, lr)))
    monkeypatch.setattr(timer, "time", SimpleNamespace(monotonic=lambda: len(seen)))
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
    optimizer = Muon([{"params": [weight], "orthogonal": True, "weight_decay": 0}], 1.0, 0.9)
    optimizer.step()
    step = -weight.detach().flatten(1)
    values = (
        torch.linalg.svdvals(step) / MATRIX_SCALE / max(1, step.shape[0] / step.shape[1]) ** 0.5
    )
    assert 0.6 < values.min() <= values.max() < 1.3
    assert (step * weight.grad.flatten(1)).sum() > 0
