"""Choose which rows of a data set go into which training and validation batch."""

from __future__ import annotations

import copy
import math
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
_MOST_PSEUDO_LABELED = 0.75
"""The largest share of an epoch that goes to examples which only a teacher has labelled."""


class Draws:
    """The base of tasks, which shuffles a fold's row numbers and groups them into batches."""

    resident = False

    def __init__(self, size: int, folds: Sequence[Fold]) -> None:
        self.size = size
        self._folds = folds
        self._fold = folds[0]
        self._pseudo_labeled: NDArray[np.int64] = np.arange(0)
        """The unlabelled rows that a teacher has labelled, in the order in which they train."""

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

    def train_draws(self, recipe: TrainSettings, seed: int, epoch: int = 0) -> Tensor:
        rng = np.random.default_rng(seed)
        table = torch.from_numpy(self._draw(self._rows_of(epoch, rng), recipe, rng))
        steps = self.steps_per_epoch(recipe)
        return table[: steps * recipe.batch_size].view(steps, -1, table.shape[1])

    def _rows_of(self, epoch: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Shuffle the training rows, and replace a share of them by the next pseudo-labelled ones.

        So an epoch has the same number of steps with unlabelled examples as without.
        """
        rows, others = rng.permutation(self._fold.train), self._pseudo_labeled
        count = int(len(rows) * min(len(others) / (len(others) + len(rows)), _MOST_PSEUDO_LABELED))
        if not count:
            return rows
        rows[:count] = others[(epoch * count + np.arange(count)) % len(others)]
        return rng.permutation(rows)

    def _draw(
        self, rows: NDArray[np.int64], recipe: TrainSettings, rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Make a table with a line for each example: its row number, and any augmentation."""
        return rows[:, None]

    def valid_draws(self, batch_size: int) -> Sequence[Tensor]:
        return plain_draws(self.in_batch_order(self._fold.valid), batch_size)

    def in_batch_order(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Reorder neighbouring rows, if that makes batches of consecutive rows cheaper."""
        return rows


def plain_draws(rows: NDArray[np.int64], batch_size: int) -> Sequence[Tensor]:
    """Group row numbers into batches of `batch_size`, without augmentation. Pad the last one."""
    padded = np.pad(rows, (0, -len(rows) % batch_size), constant_values=PADDING)
    return torch.from_numpy(padded).view(-1, batch_size, 1).unbind()


def even_batch_size(examples: int, most: int) -> int:
    """Choose a batch size of at most `most` that needs the fewest batches and the least padding."""
    return math.ceil(examples / math.ceil(examples / most))
