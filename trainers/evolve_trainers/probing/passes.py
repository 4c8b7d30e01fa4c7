"""Run a network over chosen rows without training, to collect its features or logits."""

from __future__ import annotations

import math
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

    def training_rows(self) -> Rows:
        """Give the training rows, shuffled so that the first ones are a fair sample."""
        rows = self.task.fold.train
        return rows[shuffled(len(rows))[:MOST_ROWS]]

    def teaching(self) -> dict[str, Tensor]:
        """Compute the training rows' logits, for later trials to distil from."""
        rows = self.training_rows()
        logits = torch.cat([output.float().cpu() for output in self._outputs(rows)])
        return {"rows": torch.from_numpy(rows), "logits": logits[: len(rows)]}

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

        def read(head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            found[head].append(inputs[0].flatten(1).float())

        def gave(block: nn.Module, _: object, output: Any) -> None:
            found[block].append(self.model.pool(output).float())

        deadline, count = time.monotonic() + seconds, 0
        with ExitStack() as hooks:
            for head in self.model.heads():
                hooks.enter_context(head.register_forward_pre_hook(read))
            for block in blocks.values():
                hooks.enter_context(block.register_forward_hook(gave))
            for output in self._outputs(rows):
                self._device.end_step(parts[-1] for parts in found.values())
                for parts in found.values():
                    parts[-1] = parts[-1].cpu()
                count = min(count + len(output), len(rows))
                if self._context.should_stop or (count >= needed and time.monotonic() > deadline):
                    break
        features = {module: torch.cat(parts)[:count] for module, parts in found.items()}
        return torch.from_numpy(np.array(rows[:count])), features

    def _outputs(self, rows: Rows) -> Iterator[Tensor]:
        """Give the network's outputs for the rows, batch by batch. The last batch is padded."""
        device, recipe = self._device, self._recipe
        size = recipe.batch_size
        size = size if device.plans_shapes else even_batch_size(len(rows), size)
        for fetched in self._task.fetch(plain_draws(rows, size), recipe):
            device.cores.give_way()
            with torch.no_grad(), device.autocast(self.precision):
                output = self.model(
                    self._task.batch(list(map(device.send, fetched)), recipe).inputs
                )
            yield output
