"""Splitting a data set so that no example is scored after it or a copy of it was trained on."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data.duplicates import Selection, copies_among, with_clips
from evolve_trainers.data.folds import Fold, make_folds
from evolve_trainers.data.similar import Groups

_log = logging.getLogger("evolve")
_Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Splitting:
    """The examples that a search uses, and its folds of them."""

    used: Selection
    folds: tuple[Fold, ...]
    test_repeats_training: bool = False
    notes: tuple[str, ...] = ()
    """Sentences for the user about the copies that were found, and what was done with them."""
    test: Selection | None = None
    """The test examples, if copies of them were looked for."""

    def valid_counts(self) -> tuple[int, ...]:
        """Count each class's examples in the first fold's validation split."""
        source = self.used.source
        labels = source.labels[self.used.rows[self.folds[0].valid]]
        return tuple(np.bincount(labels, minlength=len(source.classes)).tolist())

    def tell(self) -> None:
        """Warn the user about the copies that were found, if there were any."""
        if self.notes:
            _log.warning("%s\nThe setting data.duplicates changes this.", "\n".join(self.notes))


def split_examples(
    used: Selection, test: Selection | None, options: DataSettings, what: str
) -> Splitting:
    """Make folds in which copies stay on one side. `what` is a plural, such as "images".

    Where the data gives the splits, the side that is trained on loses its copies of what is
    scored. Where evolve chooses them, it moves each group of copies as one.
    """
    if options.drop_duplicates:
        used = used.distinct(test)
    count = len(used.rows)
    if options.duplicates == "ignore":
        return Splitting(used, make_folds(used.source, used.rows, options))
    similar, notes = options.duplicates == "similar", []
    every = copies_among([used, test] if test else [used], similar)
    groups, tested = every[:count], every[count:]

    def note(lost: _Mask, other: Selection, others: Groups, split: str) -> None:
        for place in np.flatnonzero(lost)[:1].tolist():
            original = other.examples.name(int(np.argmax(others == groups[place])))
            notes.append(
                f"Leaving out {lost.sum():,} of {count:,} {what}, which are copies of {split} "
                f"{what}: {used.examples.name(place)} is a copy of {original}."
            )

    kept = ~np.isin(groups, tested)
    given = None if used.source.valid is None else used.source.valid[used.rows]
    training = np.ones(count, bool) if given is None else ~given
    if repeats := not _leaves_enough(used, training, kept):
        notes.append(f"Not using the test split, since it repeats the training {what}.")
        kept[:] = True
    elif test:
        note(~kept, test, tested, "test")
    if given is not None and options.folds == 1:
        valid = given & kept
        lost = training & np.isin(groups, groups[valid])
        if valid.any() and _leaves_enough(used, training & kept, ~lost):
            note(lost, used, np.where(valid, groups, -1), "validation")
            kept &= ~lost
        else:
            notes.append("Choosing a new validation split, since the given one repeats another.")
            used = replace(used, source=replace(used.source, valid=None))
    used, groups = used.take(np.flatnonzero(kept)), groups[kept]
    folds = _folds(used, groups, options, what, notes)
    return Splitting(used, folds, repeats, tuple(notes), test)


def _leaves_enough(used: Selection, training: _Mask, kept: _Mask) -> bool:
    """Tell whether most of the classes that train would still do so with only the kept rows."""
    labels = used.source.labels[used.rows]
    return 2 * len(np.unique(labels[training & kept])) > len(np.unique(labels[training]))


def _folds(
    used: Selection, groups: Groups, options: DataSettings, what: str, notes: list[str]
) -> tuple[Fold, ...]:
    source = used.source
    if source.valid is not None and options.folds == 1:
        return make_folds(source, used.rows, options)
    if source.folds is not None or source.groups is not None:
        given = make_folds(source, used.rows, options)
        folds = tuple(
            Fold(fold.train[~np.isin(groups[fold.train], groups[fold.valid])], fold.valid)
            for fold in given
        )
        if min(len(fold.train) for fold in folds) < 2:
            raise UsageError(
                f"The folds or groups of {source.name} repeat each other's {what}, which leaves "
                "nothing to train on. Remove the copies, or --set data.duplicates=ignore."
            )
        if lost := sum(len(a.train) - len(b.train) for a, b in zip(given, folds, strict=True)):
            notes.append(f"The folds train without {lost:,} copies of their validation {what}.")
        return folds
    groups = with_clips(used, groups) if options.duplicates == "similar" else groups
    sizes = np.bincount(groups)
    if sizes.max() == 1:
        return make_folds(source, used.rows, options)
    first, second = np.flatnonzero(groups == sizes.argmax())[:2].tolist()
    notes.append(
        f"{sizes[sizes > 1].sum():,} {what} belong to {(sizes > 1).sum():,} group(s) of copies or "
        f"frames, such as {used.examples.name(first)} and {used.examples.name(second)}. Each "
        "group stays on one side of the split."
    )
    return make_folds(source, used.rows, options, groups)


def checked(
    info: DataInfo, splitting: Splitting, open_test: Callable[[], Selection | None]
) -> DataInfo:
    """Return `info` with the test split's size, and warn of copies and of that split's faults.

    A fault of the test split stops no search, since a search does not score on it.
    """
    splitting.tell()
    if splitting.test_repeats_training:
        return replace(info, test_repeats_training=True)
    try:
        if test := open_test():
            return replace(info, test_size=len(test.labels_as_in(info)))
    except UsageError as error:
        _log.warning("evolve retrain will not be able to use the test split. %s", error)
    return info
