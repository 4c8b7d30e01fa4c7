"""Decode images into pixels, either once into a shared file or each time they are needed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve_trainers.data.arrays import Rows, resized_batch
from evolve_trainers.data.cache import shared_array
from evolve_trainers.data.pictures import Form, Pictures, explain, in_batches
from evolve_trainers.data.summary import unreadable


@dataclass(frozen=True)
class LazyPixels:
    """Stands in for an array that is too large to keep. Indexing it decodes those pictures."""

    pictures: Pictures
    rows: Rows
    form: Form

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.rows), self.form.height, self.form.width, self.form.channels

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.form.dtype

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Rows | slice) -> NDArray[Any]:
        rows = self.rows[places]
        pixels = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for place, row in enumerate(rows.tolist()):
            try:
                pixels[place] = self.form.fit(self.form.decode(self.pictures.read(row)))
            except Exception as error:
                raise unreadable({self.pictures.name(row): explain(error)}) from error
        return pixels


@dataclass(frozen=True)
class JoinedPixels:
    """Stands in for two sets of images, one after the other, at the size that networks see."""

    first: NDArray[Any] | LazyPixels
    second: NDArray[Any] | LazyPixels
    info: DataInfo

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self), self.info.height, self.info.width, self.info.channels

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.first.dtype.itemsize

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, places: Rows | slice) -> NDArray[Any]:
        rows = np.arange(len(self))[places]
        pixels = np.empty((len(rows), *self.shape[1:]), self.first.dtype)
        for part, start in (self.first, 0), (self.second, len(self.first)):
            if (inside := (start <= rows) & (rows < start + len(part))).any():
                pixels[inside] = resized_batch(part[rows[inside] - start], self.info)
        return pixels


def shared(pixels: LazyPixels, digest: str) -> NDArray[Any]:
    """Decode all the pixels into the cache, and map them. `digest` names the pictures."""
    places = np.arange(len(pixels))
    return shared_array(
        pixels.form.key(digest),
        len(pixels),
        lambda: in_batches(pixels.__getitem__, pixels.pictures, places, "Decoding"),
    )
