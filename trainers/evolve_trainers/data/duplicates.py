"""Finding the images or texts that are in more than one split."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.folds import Fold
from evolve_trainers.data.images import Source
from evolve_trainers.data.labels import renumbered

_log = logging.getLogger("evolve")


@dataclass(frozen=True)
class Examples:
    """Some images or texts, known by their identities."""

    identities: NDArray[np.uint64]
    name: Callable[[int], str]
    """What to call the one at a place, in a message."""

    @classmethod
    def of(cls, joined: str, name: Callable[[int], str]) -> Examples:
        return cls(np.frombuffer(bytes.fromhex(joined), np.uint64), name)

    def take(self, places: Rows) -> Examples:
        return Examples(self.identities[places], lambda place: self.name(int(places[place])))


@dataclass(frozen=True)
class Selection:
    """The rows of a source that are used, and their identities."""

    source: Source
    rows: Rows
    examples: Examples

    def distinct(self, test: Selection | None) -> Selection:
        """With one copy left of each example: in test, or else in validation."""
        order, identities = np.arange(len(self.rows)), self.examples.identities
        if self.source.valid is not None:
            order = np.argsort(~self.source.valid[self.rows], kind="stable")
        places = np.sort(order[np.unique(identities[order], return_index=True)[1]])
        places = places[~np.isin(identities[places], test.examples.identities)] if test else places
        return Selection(self.source, self.rows[places], self.examples.take(places))

    def labels_as_in(self, info: DataInfo) -> NDArray[np.int64]:
        """A test split's labels, as indices of the training data's classes."""
        source = self.source
        return renumbered(source.labels[self.rows], source.classes, info.classes, source.name)


def compare_splits(
    what: str,
    info: DataInfo,
    examples: Examples,
    folds: Sequence[Fold],
    open_test: Callable[[], Selection | None],
) -> DataInfo:
    """Say how many of `what`, images or texts, are scored although they have been seen.

    The test split is only counted into `info` and compared, so its faults stop no search.
    """
    test = None
    try:
        if opened := open_test():
            test = opened.examples
            opened.labels_as_in(info)
    except UsageError as error:
        _log.warning("evolve retrain will not be able to use the test split. %s", error)
    pairs = [(examples.take(fold.valid), examples.take(fold.train)) for fold in folds]
    found = [overlap(pairs, f"validation {what}", "training")]
    if test is not None:
        valid, train = pairs[0]
        found.append(overlap([(test, train)], f"test {what}", "training"))
        found.append(overlap([(test, valid)], f"test {what}", "validation"))
    if any(found):
        _log.warning(
            "%s\nThat flatters the scores. Remove the copies, or start a run with --set "
            "data.drop_duplicates=true.",
            "\n".join(filter(None, found)),
        )
    return replace(info, test_size=len(test.identities) if test else 0)


def overlap(pairs: Sequence[tuple[Examples, Examples]], what: str, other: str) -> str:
    """A sentence on those of each pair's first examples that are among its second, if any are."""
    count, example = 0, ""
    for scored, seen in pairs:
        places = np.flatnonzero(np.isin(scored.identities, seen.identities))
        count += len(places)
        if len(places) and not example:
            copy = np.argmax(seen.identities == scored.identities[places[0]])
            example = f"{scored.name(int(places[0]))} is the same as {seen.name(int(copy))}"
    total = sum(len(scored.identities) for scored, _ in pairs)
    verb = "is" if count == 1 else "are"
    return example and f"{count:,} of {total:,} {what} {verb} also in the {other} split: {example}."
