"""Run a network over chosen rows without training, to collect its features or logits."""

from __future__ import annotations

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evolve.core import Context
from evolve.settings.training import TrainSettings
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.folds import shuffled
from evolve_trainers.factory import TrainingFactory
from evolve_trainers.tasks.classification import Classification
from evolve_trainers.tasks.draws import even_batch_size, plain_draws

MOST_ROWS = 20_000
"""The most training examples that a probe or a teacher reads."""
FEWEST_TAUGHT = 256
"""A teacher gives logits for this many examples, however little time is left."""

Features = dict[nn.Module, Tensor]


class Passes:
    """Runs one network over rows of one fold. It moves the network to the device."""

    def __init__(
        self,
        factory: TrainingFactory,
        model: nn.Module,
        recipe: TrainSettings,
        context: Context,
        fold: int = 0,
    ) -> None:
        self._device, self._recipe, self._context = factory.device, recipe, context
        self.precision = self._device.precision_for(model, recipe.precision)
        self.model: Any = self._device.place(model).eval()
        self._task = factory.bound(factory.task, model, fold)
        assert isinstance(self._task, Classification)
        self.task: Classification = self._task
        self.classes = len(factory.space.data.classes)
        self._batch_seconds: list[float] = []

    @property
    def steady_seconds(self) -> float:
        """The time of the last pass, without its start-up and its pauses for other workers."""
        first, *rest = self._batch_seconds
        return min(first, statistics.fmean(rest or [first])) + sum(rest)

    def training_rows(self) -> Rows:
        """Give the training rows, shuffled so that the first ones are a fair sample."""
        return sample_of(self.task.fold.train)

    def teaching(self, rows: Rows | None = None, seconds: float = math.inf) -> dict[str, Tensor]:
        """Compute the logits of `rows`, or of the training rows, for as long as `seconds` last."""
        rows = self.training_rows() if rows is None else rows
        read, logits = [], []
        for some, output in self._outputs(rows, FEWEST_TAUGHT, seconds):
            read.append(some)
            logits.append(output.float().cpu()[: len(some)])
        return {"rows": torch.cat(read), "logits": torch.cat(logits)}

    def features(
        self,
        rows: Rows,
        needed: int,
        seconds: float = math.inf,
        blocks: Mapping[int, nn.Module] = {},
    ) -> tuple[Tensor, Features]:
        """Run the network over `rows`, and collect each head's input and each block's output.

        It reads the first `needed` rows, and the rest while `seconds` last. It returns the rows
        that it read, and their features by module.
        """
        found: defaultdict[nn.Module, list[Tensor]] = defaultdict(list)
        batch: list[Tensor] = []

        def began(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            batch[:] = inputs

        def read(head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            found[head].append(inputs[0].flatten(1).float())

        def gave(block: nn.Module, _: object, output: Any) -> None:
            found[block].append(self.model.pool(output, *batch).float())

        done = []
        with ExitStack() as hooks:
            hooks.enter_context(self.model.register_forward_pre_hook(began))
            for head in self.model.heads():
                hooks.enter_context(head.register_forward_pre_hook(read))
            for block in blocks.values():
                hooks.enter_context(block.register_forward_hook(gave))
            for some, _ in self._outputs(rows, needed, seconds):
                self._device.end_step(parts[-1] for parts in found.values())
                for parts in found.values():
                    parts[-1] = parts[-1].cpu()[: len(some)]
                done.append(some)
                if self._context.should_stop:
                    break
        return torch.cat(done), {module: torch.cat(parts) for module, parts in found.items()}

    def _outputs(self, rows: Rows, needed: int, seconds: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Give each batch's rows and outputs: all the first `needed`, and more while time lasts.

        The last batch's outputs are padded.
        """
        device, recipe, deadline = self._device, self._recipe, time.monotonic() + seconds
        size = recipe.batch_size
        size = size if device.plans_shapes else even_batch_size(len(rows), size)
        rows = np.concatenate([self.task.in_batch_order(part) for part in np.split(rows, [needed])])
        batches = self._task.fetch(plain_draws(rows, size), recipe)
        self._batch_seconds = []
        for start in range(0, len(rows), size):
            if start >= needed and time.monotonic() > deadline:
                return
            device.cores.give_way()
            began, fetched = time.monotonic(), next(batches)
            with torch.no_grad(), device.autocast(self.precision):
                output = self.model(
                    self._task.batch(list(map(device.send, fetched)), recipe).inputs
                )
            yield torch.from_numpy(rows[start : start + size]), output
            self._batch_seconds.append(time.monotonic() - began)  # the reader waits for the device


def sample_of(rows: Rows) -> Rows:
    """Shuffle the rows, always in the same way, and keep at most `MOST_ROWS`."""
    return rows[shuffled(len(rows))[:MOST_ROWS]]
