"""Which rows of a data set go into which batch."""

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

PADDING = -1
"""The row number that fills up the last validation batch."""


class Draws:
    """The part of a `Task` that knows only row numbers."""

    def __init__(self, size: int, folds: Sequence[Fold]) -> None:
        self.size = size
        self._folds = folds
        self._fold = folds[0]

    def bound(self, model: nn.Module, fold: int) -> Self:
        task = copy.copy(self)
        task._fold = self._folds[fold]
        return task

    @property
    def fold(self) -> Fold:
        return self._fold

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
        return plain_draws(self._fold.valid, batch_size)


def plain_draws(rows: NDArray[np.int64], batch_size: int) -> Sequence[Tensor]:
    """Tables of one length that give each row once, unaugmented."""
    steps = -(-len(rows) // batch_size)
    padded = np.pad(rows, (0, -len(rows) % steps), constant_values=PADDING)
    return torch.from_numpy(padded).view(steps, -1, 1).unbind()
