"""What classifying images and classifying text have in common: folds, the loss and the metrics."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.data import Fold
from evolve_trainers.devices import Device
from evolve_trainers.tasks.task import Batch

PADDING = -1
"""The row number that fills up the last validation batch."""


class Classification:
    """A `Task`, but for its inputs. It lives as long as its worker."""

    def __init__(
        self, labels: NDArray[np.int64], classes: int, folds: Sequence[Fold], device: Device
    ) -> None:
        self.size = len(labels)
        self._device = device
        self._labels = torch.from_numpy(labels).to(device.torch)
        self._classes = torch.arange(classes).to(device.torch)
        self._folds = folds
        self._fold = folds[0]

    def bound(self, model: nn.Module, fold: int) -> Self:
        task = copy.copy(self)
        task._fold = self._folds[fold]
        return task

    @property
    def folds(self) -> int:
        return len(self._folds)

    def steps_per_epoch(self, recipe: TrainSettings) -> int:
        # A last, smaller batch is dropped: its examples come up in other epochs.
        return max(len(self._fold.train) // recipe.batch_size, 1)

    def train_draws(self, recipe: TrainSettings, seed: int) -> Sequence[Tensor]:
        rng = np.random.default_rng(seed)
        table = torch.from_numpy(self._draw(rng.permutation(self._fold.train), recipe, rng))
        return list(table.split(recipe.batch_size)[: self.steps_per_epoch(recipe)])

    def _draw(
        self, rows: NDArray[np.int64], recipe: TrainSettings, rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """A line for each of the shuffled rows: the row, and then how to augment it."""
        return rows[:, None]

    def valid_draws(self, batch_size: int) -> Sequence[Tensor]:
        rows = self._fold.valid
        steps = -(-len(rows) // batch_size)
        padded = np.pad(rows, (0, -len(rows) % steps), constant_values=PADDING)
        return torch.from_numpy(padded).view(steps, -1, 1).unbind()

    def _targets(self, rows: Tensor) -> Tensor:
        labels = self._labels.index_select(0, rows.clamp(min=0))
        return ((labels[:, None] == self._classes) & (rows[:, None] != PADDING)).float()

    def loss(
        self, output: Tensor | Sequence[Tensor], batch: Batch, recipe: TrainSettings
    ) -> Tensor:
        targets = batch.targets
        if smoothing := recipe.label_smoothing:
            targets = targets * (1 - smoothing) + smoothing / targets.shape[1]

        def mean_loss(logits: Tensor) -> Tensor:
            logs = logits.float().log_softmax(dim=1)
            if recipe.focal_gamma:  # Lin et al. (2017). The floor keeps the gradient finite.
                logs = logs * (1 - logs.exp()).clamp(min=1e-12) ** recipe.focal_gamma
            return -(targets * logs).sum(dim=1).mean()

        if isinstance(output, Tensor):
            return mean_loss(output)
        main, auxiliary = map(mean_loss, output)
        return main + recipe.auxiliary_weight * auxiliary

    def tally(self, output: Tensor, batch: Batch) -> Tensor:
        logs, actual = output.float().log_softmax(dim=1), batch.targets
        predicted = (logs.argmax(dim=1)[:, None] == self._classes) * actual.sum(dim=1, keepdim=True)
        return torch.stack([actual, predicted, actual * predicted, -actual * logs]).sum(dim=1)

    def metrics(self, tally: Tensor) -> dict[str, float]:
        actual, predicted, right, loss = tally
        met = actual + predicted > 0
        return {
            "valid_acc": 100 * float(right.sum()) / float(actual.sum()),
            "valid_loss": float(loss.sum() / actual.sum()),
            "balanced_acc": 100 * float((right / actual)[actual > 0].mean()),
            "macro_f1": 100 * float((2 * right / (actual + predicted))[met].mean()),
        }
