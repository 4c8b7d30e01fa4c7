"""Finding the examples that are copies of each other, within a split or across splits."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.cache import CacheError, cached, read_cached
from evolve_trainers.data.images import Source
from evolve_trainers.data.labels import renumbered
from evolve_trainers.data.origins import same_folder, same_original
from evolve_trainers.data.pictures import Files
from evolve_trainers.data.similar import Groups, Thumbnails, linked, near_copies


@dataclass(frozen=True)
class Examples:
    """The content hashes of some images, texts or tensors, by which copies are found."""

    identities: NDArray[np.uint64]
    name: Callable[[int], str]
    """A function from an example's position to its name in messages."""
    thumbnails: Callable[[], Thumbnails] | None = None
    """A function that gives the images' thumbnails, or None if near copies are not looked for."""

    @classmethod
    def of(cls, joined: str, name: Callable[[int], str]) -> Examples:
        """Make Examples from their hexadecimal hashes, which `joined` holds one after another."""
        return cls(np.frombuffer(bytes.fromhex(joined), np.uint64), name)

    def take(self, places: Rows) -> Examples:
        """Return the examples at these positions."""
        every = self.thumbnails
        return Examples(
            self.identities[places],
            lambda place: self.name(int(places[place])),
            None if every is None else lambda: every()[places],
        )


@dataclass(frozen=True)
class Selection:
    """The rows of a source that are used, with one entry in `examples` for each."""

    source: Source
    rows: Rows
    examples: Examples

    def take(self, places: Rows) -> Selection:
        """Return the selection with only the rows at these positions."""
        return replace(self, rows=self.rows[places], examples=self.examples.take(places))

    def distinct(self, test: Selection | None) -> Selection:
        """Drop identical examples, keeping the test split's copy, or validation's, or the first."""
        order, identities = np.arange(len(self.rows)), self.examples.identities
        if self.source.valid is not None:
            order = np.argsort(~self.source.valid[self.rows], kind="stable")
        places = np.sort(order[np.unique(identities[order], return_index=True)[1]])
        places = places[~np.isin(identities[places], test.examples.identities)] if test else places
        return self.take(places)

    def labels_as_in(self, info: DataInfo) -> NDArray[np.int64]:
        """Return a test split's labels as indices of the training data's classes."""
        source = self.source
        return renumbered(source.labels[self.rows], source.classes, info.classes, source.name)

    def class_names(self) -> list[str]:
        """Return the name of each row's class."""
        return [self.source.classes[label] for label in self.source.labels[self.rows].tolist()]

    def paths(self) -> list[str]:
        """Return each row's file, or nothing if the examples are not files."""
        files = self.source.images
        return [files.paths[row] for row in self.rows.tolist()] if isinstance(files, Files) else []


def copies_among(parts: Sequence[Selection], similar: bool) -> Groups:
    """Group the identical examples of all the parts, taken one after another.

    With `similar`, images of one class are also grouped if they look nearly the same, or if their
    names show that they were made from one original.
    """
    identities = np.concatenate([part.examples.identities for part in parts])
    _, firsts, inverse = np.unique(identities, return_index=True, return_inverse=True)
    groups: Groups = firsts[inverse]
    looks = [part.examples.thumbnails for part in parts if part.examples.thumbnails]
    if not similar or len(looks) < len(parts):
        return groups
    names = [name for part in parts for name in part.class_names()]
    labels = np.unique(names, return_inverse=True)[1]

    def find() -> bytes:
        images = np.concatenate([look() for look in looks])
        leaders, distinct = groups.copy(), firsts[np.lexsort((firsts, labels[firsts]))]
        for rows in np.split(distinct, np.flatnonzero(np.diff(labels[distinct])) + 1):
            _, first, near = np.unique(near_copies(images[rows]), True, True)
            leaders[rows] = rows[first[near]]
        return leaders[groups].tobytes()

    key = hashlib.sha256(identities.tobytes() + labels.tobytes()).hexdigest()
    try:
        found = read_cached(cached(key, ".groups"), lambda path: path.write_bytes(find()))
    except CacheError:  # arrays are usable without a cache
        found = find()
    groups, paths = np.frombuffer(found, np.int64), [one for p in parts for one in p.paths()]
    return _joined(groups, same_original(paths, names)) if len(paths) == len(names) else groups


def with_clips(used: Selection, groups: Groups) -> Groups:
    """Merge the `groups` of images that share a folder of one clip, patient or the like."""
    paths = used.paths()
    return _joined(groups, same_folder(paths, used.class_names())) if paths else groups


def _joined(groups: Groups, links: Sequence[tuple[int, int]]) -> Groups:
    if not links:
        return groups
    return linked(int(groups.max()) + 1, *groups[np.array(links).T])[groups]
