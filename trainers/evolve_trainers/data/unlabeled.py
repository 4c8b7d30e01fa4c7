"""Choose which of a user's unlabelled images or texts a teacher may label."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.duplicates import Selection, copies_among
from evolve_trainers.data.folds import shuffled
from evolve_trainers.data.images import Source
from evolve_trainers.data.pictures import Pictures
from evolve_trainers.data.splitting import Splitting

NO_LABEL = -1
"""The label of an unlabelled example. Such examples come last, and are in no fold."""

Log = Callable[[str], object]


def existing_path(unlabeled: str) -> Path:
    """Return the path that `--unlabeled` gives, or refuse it if this machine has nothing there."""
    if not Path(unlabeled).exists():
        raise UsageError(
            f"There is no file or folder at {unlabeled}. Check the path given as --unlabeled. On a "
            "cluster, it must be at that path on every node."
        )
    return Path(unlabeled)


def sampled_rows(count: int, options: DataSettings, what: str, log: Log) -> Rows:
    """Choose the examples to read, in a fixed random order whose every prefix is a fair sample."""
    if count > options.unlabeled_limit:
        log(
            f"Using a random {options.unlabeled_limit:,} of the {count:,} unlabelled {what}. The "
            "setting data.unlabeled_limit changes this."
        )
    return shuffled(count)[: options.unlabeled_limit]


def source_without_labels(name: str, images: NDArray[Any] | Pictures, count: int) -> Source:
    """Make a source whose `count` examples all belong to one class without a name."""
    return Source(name, images, np.zeros(count, np.int64), ("",))


def without_copies(
    found: Selection, splitting: Splitting, options: DataSettings, what: str, log: Log
) -> Selection:
    """Leave out the unlabelled examples that are copies of a validation or test example.

    Those that are identical to a training example go too, since that has its true label.
    """
    if options.duplicates == "ignore":
        return found
    valid = splitting.used.take(np.concatenate([fold.valid for fold in splitting.folds]))
    scored = [valid, splitting.test] if splitting.test else [valid]
    groups = copies_among([*map(_in_one_class, scored), found], options.duplicates == "similar")
    others, own = np.split(groups, [-len(found.rows)])
    leaking = np.isin(own, others)
    kept = ~leaking & ~np.isin(found.examples.identities, splitting.used.examples.identities)
    if not kept.any():
        raise UsageError(
            f"All the unlabelled {what} in {found.source.name} are copies of labelled ones. Give "
            f"--unlabeled other {what}. If they lie in the data set's folder, and so count as a "
            "class, move them out of it."
        )
    for place in np.flatnonzero(leaking)[:1].tolist():
        row = int(np.argmax(others == own[place]))
        part, row = (valid, row) if row < len(valid.rows) else (scored[1], row - len(valid.rows))
        log(
            f"Leaving out {leaking.sum():,} of {len(own):,} unlabelled {what}, which are copies of "
            f"validation or test {what}: {found.examples.name(place)} is a copy of "
            f"{part.examples.name(row)}."
        )
    return found.take(np.flatnonzero(kept))


def _in_one_class(selection: Selection) -> Selection:
    """Drop the labels, since copies are looked for only within a class."""
    source = selection.source
    return replace(
        selection, source=source_without_labels(source.name, source.images, len(source.labels))
    )
