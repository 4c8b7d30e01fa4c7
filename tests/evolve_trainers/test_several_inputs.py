"""The built-in loop on a user's models with several inputs, outputs or targets."""

import re
from typing import NamedTuple

import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import StackDataset, TensorDataset

import evolve
from evolve.errors import UsageError
from evolve.sweeps.packing import unpack
from evolve_trainers.data import nests

pytestmark = pytest.mark.usefixtures("here")
_generator = torch.Generator().manual_seed(0)
IDS = torch.randint(9, (96, 5), generator=_generator)
MASK = torch.arange(5) < torch.randint(1, 6, (96, 1), generator=_generator)
SIZE = torch.randn(96, 2, 2, generator=_generator)
Y = (IDS * MASK).sum(1, keepdim=True) / 20 + SIZE[:, 0, :1]
KIND = (SIZE[:, 1, 1] > 0).long()


class Mixed(nn.Module):
    def __init__(self, genome):
        super().__init__()
        self.embedding, self.linear = nn.Embedding(9, genome["w"]), nn.Linear(4, genome["w"])
        self.value, self.kind = nn.Linear(genome["w"], 1), nn.Linear(genome["w"], 2)

    def hidden(self, ids, mask, size):
        words = self.embedding(ids).masked_fill(~mask[..., None], 0).sum(1)
        return (words + self.linear(size.view(-1, 4))).relu()

    def forward(self, ids, mask, size):
        return self.value(self.hidden(ids, mask, size))


class TakesOneBatch(Mixed):
    def forward(self, batch):
        return super().forward(**batch)


class GivesAMapping(Mixed):
    def forward(self, ids, mask, size):
        hidden = self.hidden(ids, mask, size)
        return {"value": self.value(hidden), "kind": self.kind(hidden)}


class Prediction(NamedTuple):
    value: torch.Tensor
    penalty: torch.Tensor


class GivesATuple(nn.Linear):
    def __init__(self, genome):
        super().__init__(5, 1)

    def forward(self, x):
        return Prediction(super().forward(x), self.weight.square().sum())


def both_losses(output, target):
    return mse_loss(output["value"], target[0]) + cross_entropy(output["kind"], target[1])


INPUTS = {"ids": IDS, "mask": MASK, "size": SIZE}
TASKS = {
    "tuple": (Mixed, StackDataset(TensorDataset(IDS, MASK, SIZE), Y), mse_loss),
    "flat": (Mixed, TensorDataset(IDS, MASK, SIZE, Y), mse_loss),
    "keywords": (Mixed, StackDataset(size=SIZE, labels=Y, ids=IDS, mask=MASK), mse_loss),
    "one mapping": (TakesOneBatch, StackDataset(StackDataset(**INPUTS), Y), mse_loss),
    "mapping out": (
        GivesAMapping,
        StackDataset(StackDataset(**INPUTS), TensorDataset(Y, KIND)),
        both_losses,
    ),
    "tuple out": (
        GivesATuple,
        TensorDataset(IDS / 9, Y),
        lambda output, target: mse_loss(output.value, target) + output.penalty / 100,
    ),
}


def search(build, dataset, loss, **more):
    if type(dataset) is TensorDataset:
        splits = {
            name: TensorDataset(*(tensor[rows] for tensor in dataset.tensors))
            for name, rows in {"train": slice(75), "val": slice(75, 96)}.items()
        }
    else:
        splits = {
            "train": [dataset[n] for n in range(75)],
            "val": [dataset[n] for n in range(75, 96)],
        }
    settings = {"strategy": "grid", "executor": "inline", "workers": 1, "stream": "cpu", **more}
    task = {"build": build, "dataset": splits, "loss": loss, "genes": {"w": [4, 8]}}
    return evolve.search(**task, **settings, epochs=2, batch_size=8, cpus_per_trial=1, quiet=True)


def call(model, rows):
    inputs = {name: tensor[rows] for name, tensor in INPUTS.items()}
    if isinstance(model, GivesATuple):
        return model(inputs["ids"] / 9)
    return model(inputs) if isinstance(model, TakesOneBatch) else model(**inputs)


@pytest.mark.parametrize("task", TASKS)
def test_the_exported_model_has_the_searched_loss_on_its_own_inputs(task):
    build, dataset, loss = TASKS[task]
    run = search(build, dataset, loss)
    assert {trial.state for trial in run.trials} == {"complete"}
    evolve.export(run, "model")
    output = call(evolve.load_model("model", build=build), slice(75, 96))
    target = (Y[75:], KIND[75:]) if task == "mapping out" else Y[75:]
    assert run.best.metrics["valid_loss"] == pytest.approx(loss(output, target).item(), rel=1e-5)


def test_a_wider_child_with_several_inputs_starts_as_its_donor_and_is_counted():
    first, second = search(*TASKS["tuple"]).trials
    assert (first.metrics["flops"], second.metrics["flops"]) == (20, 40)
    assert (second.donor, second.details["transfer"]) == (0, "traced")
    assert second.details["transfer_difference"] < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("task", ["mapping out", "tuple out"])
def test_onnx_has_each_input_and_output_by_name(task):
    run = search(*TASKS[task], trials=1, objectives="valid_loss,latency_ms")
    evolve.export(run, "model")
    evolve.export(run, "model.onnx", build=TASKS[task][0])
    expected = call(evolve.load_model("model", build=TASKS[task][0]), slice(7))
    inputs = INPUTS if task == "mapping out" else {"inputs": IDS / 9}
    name, wanted = ("kind", expected["kind"]) if task == "mapping out" else (0, expected.value)
    (found,) = onnxruntime.InferenceSession("model.onnx").run(
        [f"outputs.{name}"], {name: tensor[:7].numpy() for name, tensor in inputs.items()}
    )
    torch.testing.assert_close(torch.from_numpy(found), wanted)


def test_a_sequence_may_come_with_its_length():
    class Reader(nn.Module):
        def __init__(self, genome):
            super().__init__()
            self.gru, self.head = nn.GRU(1, genome["w"]), nn.Linear(genome["w"], 1)

        def forward(self, values, length):
            packed = nn.utils.rnn.pack_padded_sequence(values, length.cpu(), True, False)
            return self.head(self.gru(packed)[1][0])

    dataset = TensorDataset(IDS[..., None] / 9, MASK.sum(1), Y)
    assert [trial.state for trial in search(Reader, dataset, mse_loss).trials] == ["complete"] * 2


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ([((IDS[n], SIZE[n][: 1 + n % 2]), Y[n]) for n in range(96)], "[[5], [2, 2]] of"),
        ([((IDS[n] + 2**60, SIZE[n]), Y[n]) for n in range(96)], "number the ids from 0"),
        (TensorDataset(IDS, SIZE, Y), "missing 1 required positional argument"),
    ],
    ids=["ragged", "huge ids", "too few"],
)
def test_inputs_that_do_not_fit_are_refused(dataset, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        search(Mixed, dataset, mse_loss)


PARTS = st.builds(
    lambda dtype, shape, top: (torch.rand(3, *shape, dtype=torch.float64) * top).to(dtype),
    st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool]),
    st.lists(st.integers(1, 3), max_size=2),
    st.sampled_from([2, 200, 2**40]),
)


@given(st.tuples(PARTS, st.dictionaries(st.text("ab", max_size=2), PARTS, min_size=1)))
def test_packing_loses_nothing(batch):
    (packed,), form = nests.pack([batch])
    torch.testing.assert_close(unpack(form, packed), batch, rtol=0, atol=0)
