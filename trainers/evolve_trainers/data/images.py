"""Labelled images: as their source gives them, and as training takes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.decoding import JoinedPixels, LazyPixels
from evolve_trainers.data.pictures import Files, Pictures
from evolve_trainers.data.summary import Summary


@dataclass(frozen=True)
class Images:
    """Labelled images, all of one size and one range of values."""

    pixels: NDArray[Any] | LazyPixels | JoinedPixels
    """The pixels, as count × height × width × channels: uint8, or float32 to keep more detail."""
    labels: NDArray[np.int64]
    """Each image's class, as an index into the class names, or -1 if it is unlabelled."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Rows) -> Images:
        """Copy these rows into memory."""
        return Images(self.pixels[rows], self.labels[rows])


@dataclass(frozen=True)
class Source:
    """A data set's images and labels as they were read, before checking, resizing or splitting.

    It holds either the training and validation images, or the test images.
    """

    name: str
    images: NDArray[Any] | Pictures
    """The images: an array of unscaled pixels with the channels last, or a reader of pictures."""
    labels: NDArray[np.int64]
    classes: tuple[str, ...]
    valid: NDArray[np.bool_] | None = None
    """A mask of the images that the data itself assigns to validation, or None if it has none."""
    folds: NDArray[np.int64] | None = None
    """The fold that the files give each image, from 0. Fold -1 never validates."""
    groups: NDArray[np.int64] | None = None
    """Each image's group number, if the data gives groups. A split never divides a group."""
    summary: Summary | None = None
    """The images' summary if they have all been checked already, or else None."""
    crop: bool = True
    """Whether random shifts suit the images."""
    flip: bool = False
    """Whether a mirrored image keeps its class. Only a known data set can say so."""
    benchmark: bool = False
    """Whether this is a standard benchmark, whose near copies stay so that scores compare."""

    def check_validation_classes(self) -> None:
        """Refuse a validation split with a class that the training split lacks."""
        if self.valid is not None:
            for label in np.setdiff1d(self.labels[self.valid], self.labels[~self.valid]):
                raise UsageError(
                    f"{self.name} has the class {self.classes[label]!r} for validation but not for "
                    "training. Spell it alike in both, or remove its examples."
                )

    def take(self, rows: Rows, valid: NDArray[np.bool_] | None) -> Source:
        """Return these rows of a source of files, with `valid` as their validation split."""
        assert isinstance(self.images, Files)
        folds, groups = (None if one is None else one[rows] for one in (self.folds, self.groups))
        files = Files([self.images.paths[row] for row in rows])
        return Source(self.name, files, self.labels[rows], self.classes, valid, folds, groups)
