"""Splitting overlapping windows of a series, which a random split would put on both sides."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.folds import Fold

_COMPARED = 32
_LEAST_OVERLAP = 2


def window_reach(inputs: NDArray[Any]) -> int:
    """Count how many later examples overlap each one, or return 0 if they are not windows.

    Examples count as sliding windows if most begin with the end of the one before, along some axis.
    """
    rows = np.unique(np.linspace(0, len(inputs) - 2, _COMPARED).astype(int))
    earlier, later = inputs[rows], inputs[rows + 1]
    for axis in range(1, inputs.ndim):
        first, second = (np.moveaxis(one, axis, 1) for one in (earlier, later))
        length: int = first.shape[1]
        for step in range(1, length - _LEAST_OVERLAP + 1):
            if _mostly_shared(first[:, step:], second[:, :-step]):
                return math.ceil(length / step) - 1
    return 0


def _mostly_shared(ends: NDArray[Any], starts: NDArray[Any]) -> bool:
    def equal(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray((one == other).reshape(len(one), -1).all(axis=1))

    if equal(ends[:, :1], starts[:, :1]).mean() < 0.8:  # rules out most steps at little cost
        return False
    # Padding is equal too, but then it is also equal between windows that are far apart.
    unrelated = np.roll(starts, len(starts) // 2, axis=0)
    return bool((equal(ends, starts) & ~equal(ends, unrelated)).mean() >= 0.8)


def folds_in_order(rows: Rows, reach: int, options: DataSettings) -> tuple[Fold, ...]:
    """Make folds that validate on consecutive windows, and do not train on overlapping ones.

    The first fold has the last windows. `rows` are the windows' places in the series. One more
    window is left out on each side, since a forecaster's target lies beyond its input.
    """
    places = np.arange(len(rows))
    runs = np.array_split(places, options.folds)[::-1]
    if options.folds == 1:
        runs = [places[-max(round(options.share_of(len(rows)) * len(rows)), 1) :]]
    folds = tuple(
        Fold(places[(rows < rows[run[0]] - reach - 1) | (rows > rows[run[-1]] + reach + 1)], run)
        for run in runs
    )
    if min(len(fold.train) for fold in folds) < 2:
        raise UsageError(
            "The examples are windows of one series, and nearly all of them overlap those for "
            "validation. Give a longer series or a val split, or --set data.duplicates=identical."
        )
    return folds
