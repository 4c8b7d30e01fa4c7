"""Supply each training step with its examples and its learning rate."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from evolve_trainers.tasks.task import Task
from evolve_trainers.training.engine import Engine

Inputs = Sequence[Sequence[Tensor]]
"""The device tensors from which a step's batches are made, one list for each pass."""


def sent(engine: Engine, task: Task, draws: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    """Copy each batch's row numbers, and any examples that the device lacks, to the device."""
    for fetched in task.fetch(draws, engine.recipe):
        engine.device.cores.give_way()
        yield [engine.device.send(tensor) for tensor in fetched]


class HostFeed:
    """Sends each step its examples and its rate from the host."""

    def __init__(self, engine: Engine, task: Task) -> None:
        self._engine, self._task = engine, task
        self.left = 0
        """The number of steps that have been loaded and not yet taken."""

    def load(self, draws: Tensor) -> None:
        """Queue the steps to come, given each step's row numbers and augmentations in `draws`."""
        engine = self._engine
        # A pass spans the ranks, so that shared norms see what one device would have seen.
        whole = (part for drawn in draws for part in drawn.tensor_split(engine.recipe.accumulate))
        parts = [part.tensor_split(engine.replicas)[engine.replica] for part in whole]
        self.left, self._sent = len(draws), sent(engine, self._task, parts)

    def set_rates(self, rates: Sequence[float]) -> None:
        """Set the learning rates of the next steps, which must have been loaded."""
        self._rates = iter(rates)

    def take(self) -> Inputs:
        """Advance to the next step, set its rate, and return its inputs for `read`."""
        self.left -= 1
        self._engine.set_rate(next(self._rates))
        return list(itertools.islice(self._sent, self._engine.recipe.accumulate))

    def read(self, taken: Inputs) -> Inputs:
        """Return a step's inputs from what `take` gave. It runs inside a captured step."""
        return taken

    def live(self) -> list[Tensor]:
        """List the tensors that `read` changes, so that a trial step can be undone."""
        return []


class DeviceFeed(HostFeed):
    """Feeds training steps from the device, which holds an epoch's batches and learning rates.

    A counter on the device advances with each step, so a captured step needs nothing from the host.
    The task's data must be on the device, and the engine must be one replica that keeps its rates
    as a tensor.
    """

    def __init__(self, engine: Engine, task: Task) -> None:
        super().__init__(engine, task)
        self._steps, device = task.steps_per_epoch(engine.recipe), engine.device.torch
        self._position = torch.zeros(1, dtype=torch.int64, device=device)
        self._table = torch.zeros(self._steps, len(engine.rates), device=device)
        self._draws: Tensor | None = None

    def load(self, draws: Tensor) -> None:
        if self._draws is None:  # a graph keeps this tensor's address
            self._draws = self._position.new_zeros(self._steps, *draws.shape[1:])
        self.left = len(draws)
        self._draws[-self.left :] = self._engine.device.send(draws)
        self._position.fill_(self._steps - self.left)

    def set_rates(self, rates: Sequence[float]) -> None:
        scales = torch.tensor(self._engine.rate_scales, dtype=torch.float64)
        table = torch.tensor(rates, dtype=torch.float64).outer(scales).float()
        self._table[-self.left :][: len(rates)] = self._engine.device.send(table)

    def take(self) -> Inputs:
        self.left -= 1
        self._engine.device.cores.give_way()
        return ()

    def read(self, taken: Inputs) -> Inputs:
        assert self._draws is not None
        drawn = self._draws.index_select(0, self._position)[0]
        torch.index_select(self._table, 0, self._position, out=self._engine.rates[None])
        self._position += 1
        return [[part] for part in drawn.tensor_split(self._engine.recipe.accumulate)]

    def live(self) -> list[Tensor]:
        return [self._position]
