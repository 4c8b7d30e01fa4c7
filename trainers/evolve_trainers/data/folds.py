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
    """The positions of the examples that train, and of those that validate."""

    train: Rows
    valid: Rows


def shuffled(count: int) -> Rows:
    """Return a permutation of `count` positions that is always the same."""
    # The legacy generator, because numpy promises that its stream will never change.
    return np.random.RandomState(0).permutation(count)


def limited(source: Source, limit: int | None) -> Rows:
    """Choose up to `limit` rows with the classes in proportion, and as many for validation."""
    rows = np.arange(len(source.labels))
    if limit is None:
        return rows
    parts = [rows] if source.valid is None else [rows[~source.valid], rows[source.valid]]
    return np.sort(np.concatenate([p[_stratified_order(source.labels[p])[:limit]] for p in parts]))


def make_folds(
    source: Source, rows: Rows, options: DataSettings, copies: NDArray[np.int64] | None = None
) -> tuple[Fold, ...]:
    """Divide the source's `rows` into folds, which hold positions within `rows`.

    `copies` has a number for each row. If evolve chooses the folds, rows with the same number stay
    on one side.
    """
    count, labels = options.folds, source.labels[rows]
    share = options.share_of(len(labels), len(np.unique(labels)))
    repeats = min(math.ceil(options.min_valid / (share * len(rows))), int(1 / share)) or 1
    wanted = [*[share] * repeats, 1 - share * repeats] if count == 1 else [1 / count] * count
    shares = np.array([one for one in wanted if one > 1e-9])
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
        parts = _deal_groups(labels, source.groups[rows], shares)
    elif copies is not None:
        parts = _deal_copies(labels, copies, shares)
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
            what = "examples" if source.groups is None else "groups"
            if copies is not None:
                what = "examples that are no copies of each other (see data.duplicates)"
            raise UsageError(
                f"{source.name} gives {len(fold.train)} examples for training and "
                f"{len(fold.valid)} for validation. Bring more {what}, with several of each class"
                + (", or lower data.folds." if count > 1 else ".")
            )
    return folds


def _by_class(labels: NDArray[np.int64]) -> list[Rows]:
    """Return each class's rows, shuffled."""
    rows = shuffled(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)


def _stratified_order(labels: NDArray[np.int64]) -> Rows:
    """Shuffle the rows so that every prefix has the classes in proportion."""
    place = np.empty(len(labels))
    for rows in _by_class(labels):
        place[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return np.argsort(place, kind="stable")


def _cut(labels: NDArray[np.int64], share: float) -> NDArray[np.int64]:
    """Hold out a share of each class: return 0 for a validation row, and -1 for a training row."""
    parts = np.full(len(labels), -1)
    for rows in _by_class(labels):
        size = min(max(round(share * len(rows)), 1), len(rows) - 1)
        parts[rows[:size]] = 0
    return parts


def _equal_shares(labels: NDArray[np.int64], share: float) -> NDArray[np.int64]:
    """Cut the rows into parts of one size, whose scores weigh the same, and a remainder."""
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
    """Divide whole groups among parts that should have these shares of each class."""
    members = _by_class(groups)
    members = [members[place] for place in shuffled(len(members))]
    parts, _ = _place(labels, members, shares)
    if 0 not in parts:  # too few groups for any to fit the share
        parts[min(members, key=len)] = 0
    return parts


def _deal_copies(
    labels: NDArray[np.int64], groups: NDArray[np.int64], shares: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Assign each row to a split part, so that each group of copies stays in one part."""
    sizes = np.bincount(groups)[groups]
    copied = np.flatnonzero(sizes > 1)
    members = [copied[places] for places in _by_class(groups[copied])]
    parts, room = _place(labels, [members[place] for place in shuffled(len(members))], shares)
    for rows in _by_class(labels):
        singles, ends = rows[sizes[rows] == 1], room[:, labels[rows[0]]].clip(1e-9).cumsum()
        parts[singles] = np.searchsorted(
            ends / ends[-1] * len(singles), np.arange(len(singles)) + 0.5
        )
        if 0 not in parts[rows] and np.ptp(groups[rows]):  # a class of two groups can validate
            parts[groups == groups[rows[sizes[rows].argmin()]]] = 0
    return parts


def _place(
    labels: NDArray[np.int64], members: list[Rows], shares: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Give each group, largest first, to the part that is furthest from its share of its classes.

    Return each row's part, or -1, and how many examples of each class each part still lacks.
    """
    due = shares[:, None] * np.bincount(labels)
    held, sizes = np.zeros_like(due), np.zeros_like(shares)
    parts = np.full(len(labels), -1)
    for rows in sorted(members, key=len, reverse=True):
        classes, counts = np.unique(labels[rows], return_counts=True)
        fullness = ((held[:, classes] + counts / 2) / due[:, classes]) @ counts
        part = np.lexsort((sizes, fullness.round(9)))[0]
        parts[rows] = part
        held[part, classes] += counts
        sizes[part] += len(rows)
    return parts, due - held
