"""Choosing the rows that validate. The choice is the same on every machine and for every seed."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.images import Source


@dataclass(frozen=True)
class Fold:
    """Rows of a data set's images."""

    train: Rows
    valid: Rows


def shuffled(count: int) -> Rows:
    """A fixed permutation."""
    # The legacy generator, because numpy promises that its stream will never change.
    return np.random.RandomState(0).permutation(count)


def limited(source: Source, limit: int | None) -> Rows:
    """At most `limit` rows with the classes in proportion, and as many of a validation split."""
    rows = np.arange(len(source.labels))
    if limit is None:
        return rows
    parts = [rows] if source.valid is None else [rows[~source.valid], rows[source.valid]]
    return np.sort(np.concatenate([p[_stratified_order(source.labels[p])[:limit]] for p in parts]))


def make_folds(source: Source, rows: Rows, options: DataSettings) -> tuple[Fold, ...]:
    """Folds of the source's `rows`, which they count from 0."""
    count, share, labels = options.folds, options.valid_share, source.labels[rows]
    repeats = min(math.ceil(options.min_valid / (share * len(rows))), int(1 / share)) or 1
    if source.valid is not None and count == 1:
        parts = np.where(source.valid[rows], 0, -1)
    elif source.folds is not None:
        parts = source.folds[rows]
        if count > source.folds.max() + 1:
            raise UsageError(
                f"data.folds is {count}, but the fold column of {source.name} has "
                f"{source.folds.max() + 1} folds. Lower data.folds, or remove the column."
            )
    elif source.groups is not None:
        shares = [*[share] * repeats, 1 - share * repeats] if count == 1 else [1 / count] * count
        parts = _deal_groups(labels, source.groups[rows], np.array([s for s in shares if s > 1e-9]))
    elif count > 1:
        parts = _deal(labels, count)
    else:
        parts = _cut(labels, share) if repeats == 1 else _equal_shares(labels, share)
    scored = [*range(count), *(part for part in range(count, repeats) if part in parts)]
    folds = tuple(
        Fold(np.flatnonzero(parts != part), np.flatnonzero(parts == part)) for part in scored
    )
    for fold in folds:
        if len(fold.train) < 2 or len(fold.valid) < 1:
            what = "images" if source.groups is None else "groups"
            raise UsageError(
                f"{source.name} gives {len(fold.train)} images for training and {len(fold.valid)} "
                f"for validation. Bring more {what}, with several of each class"
                + (", or lower data.folds." if count > 1 else ".")
            )
    return folds


def _by_class(labels: NDArray[np.int64]) -> list[Rows]:
    """Each class's rows, shuffled."""
    rows = shuffled(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)


def _stratified_order(labels: NDArray[np.int64]) -> Rows:
    """A shuffle of the rows, every prefix of which has the classes in proportion."""
    place = np.empty(len(labels))
    for rows in _by_class(labels):
        place[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return np.argsort(place, kind="stable")


def _cut(labels: NDArray[np.int64], share: float) -> NDArray[np.int64]:
    """Part 0 is a share of each class, but never the whole class."""
    parts = np.full(len(labels), -1)
    for rows in _by_class(labels):
        size = min(max(round(share * len(rows)), 1), len(rows) - 1)
        parts[rows[:size]] = 0
    return parts


def _equal_shares(labels: NDArray[np.int64], share: float) -> NDArray[np.int64]:
    """Parts of one size, so that their scores weigh the same. The last holds what is over."""
    parts = np.empty(len(labels), np.int64)
    parts[_stratified_order(labels)] = np.arange(len(labels)) // max(int(share * len(labels)), 1)
    return parts


def _deal(labels: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    parts = np.empty(len(labels), np.int64)
    parts[np.concatenate(_by_class(labels))] = np.arange(len(labels)) % count
    return parts


def _deal_groups(
    labels: NDArray[np.int64], groups: NDArray[np.int64], shares: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Give each group, largest first, to the part that has least of its due of those classes."""
    members = _by_class(groups)
    members = [members[place] for place in shuffled(len(members))]
    due = shares[:, None] * np.bincount(labels)
    held, sizes = np.zeros_like(due), np.zeros_like(shares)
    parts = np.empty(len(labels), np.int64)
    for rows in sorted(members, key=len, reverse=True):
        classes, counts = np.unique(labels[rows], return_counts=True)
        fullness = ((held[:, classes] + counts / 2) / due[:, classes]) @ counts
        part = np.lexsort((sizes, fullness.round(9)))[0]
        parts[rows] = part
        held[part, classes] += counts
        sizes[part] += len(rows)
    if not sizes[0]:  # too few groups for any to fit the share
        parts[min(members, key=len)] = 0
    return parts
