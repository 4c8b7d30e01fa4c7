"""A user's own task: their tensors, loss and metrics."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from evolve.core.tensors import TensorSpace
from evolve.settings.training import TrainSettings
from evolve_trainers.data.tensors import Pairs
from evolve_trainers.devices import Device
from evolve_trainers.devices.group import Group
from evolve_trainers.tasks.draws import PADDING, Draws
from evolve_trainers.tasks.task import Batch


class TensorTask(Draws):
    """Implements `Task`.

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
        loss: Tensor = self._loss(output.float(), batch.targets)
        return loss.reshape(())

    def tally(self, output: Tensor, batch: Batch) -> Tensor:
        return output

    def score(
        self, tallies: Sequence[Tensor], draws: Sequence[Tensor], group: Group
    ) -> dict[str, float]:
        rows = group.gather(torch.cat(list(draws))[:, 0])
        outputs = group.gather(torch.cat([tally.cpu().float() for tally in tallies]))
        order = rows.argsort()[int((rows == PADDING).sum()) :]
        outputs, targets = outputs[order], self._targets[rows[order]]
        return {f"valid_{name}": float(f(outputs, targets)) for name, f in self._scorers.items()}
