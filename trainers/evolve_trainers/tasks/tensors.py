"""The task of a user's own tensors, loss and metrics."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from evolve.core.tensors import TensorSpace
from evolve.settings.training import TrainSettings
from evolve.sweeps.packing import unpack
from evolve_trainers.data.nests import side_by_side
from evolve_trainers.data.tensors import Pairs
from evolve_trainers.devices import Device
from evolve_trainers.devices.group import Group
from evolve_trainers.tasks.draws import PADDING, Draws
from evolve_trainers.tasks.task import Batch
from evolve_trainers.weights.examples import map_tensors


class TensorTask(Draws):
    """The task of training on a user's own tensors, with their own loss and metrics.

    The metrics see all validation outputs at once, on the host. So one that is no mean over
    examples, such as R² or Dice, is the same for any batch size and number of ranks.
    """

    def __init__(self, pairs: Pairs, space: TensorSpace, device: Device) -> None:
        super().__init__(len(pairs.inputs), pairs.folds)
        self._held, self._targets = (pairs.inputs, pairs.targets), pairs.targets
        size = pairs.inputs.nbytes + pairs.targets.nbytes
        self.resident = device.torch.type == "cpu" or device.can_hold(size)
        if self.resident:
            self._held = pairs.inputs.to(device.torch), pairs.targets.to(device.torch)
        self._target_form = space.data.target_form
        self._output_form: Any = None
        """A sample output on the meta device, which shows how to unpack the validation outputs."""
        self._loss = loss = space.loss
        self._scorers = {"loss": loss, **space.scorers}
        if isinstance(loss, nn.Module):  # it may hold class weights
            self._loss = copy.deepcopy(loss).to(device.torch)

    def deterministic(self, recipe: TrainSettings) -> bool:
        return True

    def fetch(self, draws: Sequence[Tensor], recipe: TrainSettings) -> Iterator[Sequence[Tensor]]:
        for drawn in draws:
            rows = drawn[:, 0].clamp(min=0)
            yield [drawn] if self.resident else [drawn, *(side[rows] for side in self._held)]

    def batch(self, fetched: Sequence[Tensor], recipe: TrainSettings) -> Batch:
        drawn, *sent = fetched
        rows = drawn[:, 0].clamp(min=0)
        inputs, targets = sent or (side.index_select(0, rows) for side in self._held)
        return Batch(inputs, targets, rows)

    def loss(self, output: Any, batch: Batch, recipe: TrainSettings) -> Tensor:
        loss: Tensor = self._loss(as_floats(output), unpack(self._target_form, batch.targets))
        return loss.reshape(())

    def tally(self, output: Any, batch: Batch) -> Tensor:
        self._output_form = map_tensors(lambda part: torch.empty_like(part, device="meta"), output)
        return packed_output(output, len(batch.inputs))

    def score(
        self, tallies: Sequence[Tensor], draws: Sequence[Tensor], group: Group
    ) -> dict[str, float]:
        rows = group.gather(torch.cat(list(draws))[:, 0])
        outputs = group.gather(torch.cat([tally.cpu().float() for tally in tallies]))
        order = rows.argsort()[int((rows == PADDING).sum()) :]
        outputs = unpacked_output(self._output_form, outputs[order])
        targets = unpack(self._target_form, self._targets[rows[order]])
        return {f"valid_{name}": float(f(outputs, targets)) for name, f in self._scorers.items()}


def as_floats(output: Any) -> Any:
    """Convert a model's output to fp32, but for the integers and masks in a tuple or mapping."""
    if isinstance(output, Tensor):
        return output.float()
    return map_tensors(lambda part: part.float() if part.is_floating_point() else part, output)


def packed_output(output: Any, rows: int) -> Tensor:
    """Pack a model's tuple or mapping of outputs into one tensor with a row for each example.

    A scalar, such as a penalty, is repeated in every row.
    """
    if isinstance(output, Tensor):
        return output
    by_row = map_tensors(lambda part: part if part.dim() else part.expand(rows), output)
    return side_by_side(by_row, torch.float32)


def unpacked_output(form: Any, packed: Tensor) -> Any:
    """Turn packed outputs back into the model's own containers. A scalar becomes its mean."""
    start = 0

    def next_part(like: Tensor) -> Tensor:
        nonlocal start
        part = packed.narrow(1, start, like.shape[1:].numel())
        start += part.shape[1]
        part = part.reshape(-1, *like.shape[1:]).contiguous() if like.dim() else part.mean()
        return part if like.is_floating_point() else part.to(like.dtype)

    return packed if isinstance(form, Tensor) else map_tensors(next_part, form)
