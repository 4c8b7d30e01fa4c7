"""What `inherit` takes as an example, and what it measures and records."""

from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import evolve
from evolve_trainers.weights.tracked import TrackedModel
from layers import pack

Pair = namedtuple("Pair", "left right")
LEFT, RIGHT = torch.randn(2, 4, 5, generator=torch.Generator().manual_seed(0))


@dataclass(frozen=True)
class Batch:
    left: torch.Tensor
    right: object
    name: str = "batch"


def handed_on(parent, child, example, childs_example=None):
    """The summary of the child's start from the parent."""
    blob = pack(TrackedModel(parent, example))
    example = example if childs_example is None else childs_example
    return TrackedModel(child, example).start_from(blob)


def mlp(width, activation=nn.ReLU, inputs=5):
    return nn.Sequential(nn.Linear(inputs, width), activation(), nn.Linear(width, 2))


def test_the_difference_is_that_of_the_outputs_on_the_donors_example():
    parent, child = mlp(8), mlp(8, nn.Tanh)
    measured = handed_on(parent, child, LEFT, RIGHT[:3]).details["transfer_difference"]
    change = (child(LEFT) - parent(LEFT)).norm() / parent(LEFT).norm()
    assert measured == pytest.approx(change.item(), rel=0.01)
    assert measured > 0.05


def test_the_difference_is_from_the_donor_as_it_was_trained():
    tracked = TrackedModel(parent := mlp(8), LEFT)
    parent[2].bias.data += 5
    summary = TrackedModel(mlp(12), RIGHT).start_from(pack(tracked))
    assert summary.details["transfer_difference"] < 1e-6


def test_only_the_first_rows_of_a_large_example_are_stored():
    large = torch.randn(200_000, 5)
    assert len(pack(TrackedModel(mlp(8), large))) < 600_000
    assert handed_on(mlp(8), mlp(12), large).details["transfer_difference"] < 1e-6


def test_a_child_that_takes_other_inputs_inherits_without_a_measurement():
    summary = handed_on(mlp(8), mlp(8, inputs=3), LEFT, LEFT[:, :3])
    assert (summary.share, summary.details) == (1, {"transfer": "traced"})


def test_a_model_that_samples_is_measured_on_the_same_noise_and_storing_it_draws_nothing():
    class Noise(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x)

    tracked = TrackedModel(mlp(8, Noise), LEFT)
    state, blob = torch.get_rng_state(), pack(tracked)
    assert torch.equal(state, torch.get_rng_state())
    assert TrackedModel(mlp(8, Noise), LEFT).start_from(blob).details["transfer_difference"] == 0


@pytest.mark.usefixtures("here")
def test_a_sweep_records_each_difference_and_exports_no_rows_of_the_example():
    def train(config, trial):
        trial.inherit(mlp(config["width"]), torch.randn(4, 5))
        return config["width"]

    grid = {
        "parameters": {"width": {"values": [2, 3]}},
        "method": "grid",
        "objectives": "score:max",
    }
    run = evolve.sweep(train, **grid, executor="inline", quiet=True)
    assert "transfer_difference" not in run.trials[0].details
    assert run.trials[1].details["transfer_difference"] < 1e-6
    evolve.export(run, "model")
    with open("model/model.safetensors", "rb") as file:
        assert b"evolve_outputs" not in file.read()


class TwoInputs(nn.Module):
    def __init__(self, width, forward):
        super().__init__()
        self.a, self.b, self.head = (
            nn.Linear(5, width),
            nn.Linear(5, width),
            nn.Linear(2 * width, 2),
        )
        self.forward = forward.__get__(self)

    def both(self, left, right):
        return self.head(torch.cat([self.a(left), self.b(right)], 1).relu())


def by_field(net, batch, unused=None):
    return net.both(batch.left, batch.right)


def by_key(net, batch):
    return {"scores": [net.both(batch["left"], batch["right"])]}


def by_list(net, items):
    return Batch(net.both(*(items + [])), None)  # noqa: RUF005, which only a list can do


NESTS = {
    "named tuple": (Pair(LEFT, RIGHT), by_field),
    "named tuple as an argument": ((Pair(LEFT, RIGHT),), by_field),
    "named tuple of arguments": (Pair(LEFT, RIGHT), TwoInputs.both),
    "list": ([LEFT, RIGHT], by_list),
    "list as an argument": (([LEFT, RIGHT],), by_list),
    "list of arguments": ([LEFT, RIGHT], TwoInputs.both),
    "mapping": (OrderedDict(left=LEFT, right=RIGHT), by_key),
    "mapping of keywords": (UserDict(left=LEFT, right=RIGHT), TwoInputs.both),
    "dataclass": (Batch(LEFT, RIGHT), by_field),
    "nest": (
        {"batch": Batch(LEFT, [Pair(None, RIGHT)])},
        lambda net, batch: net.both(batch.left, batch.right[0].right),
    ),
}


@pytest.mark.parametrize("nest", NESTS)
def test_an_example_may_be_any_nest_of_containers(nest):
    example, forward = NESTS[nest]
    summary = handed_on(TwoInputs(4, forward), TwoInputs(6, forward), example)
    assert summary.details["transfer"] == "traced"
    assert summary.details["transfer_difference"] < 1e-6
    assert summary.cost["flops"] == 2 * 5 * 6 + 12 * 2
