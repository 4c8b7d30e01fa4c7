"""Labelled images in memory, in one layout whatever they came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError

_USUAL_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Images:
    pixels: NDArray[Any]
    """Count × height × width × channels; uint8, or float32 where bytes would lose detail."""
    labels: NDArray[np.int64]
    """Indices into the class names."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: NDArray[np.int64]) -> Images:
        return Images(self.pixels[rows], self.labels[rows])


@dataclass(frozen=True)
class Source:
    """A data set's training data as its files give it. A search never reads the test split."""

    name: str
    train: Images
    classes: tuple[str, ...]
    valid: Images | None = None
    """Where the files set a validation split apart."""
    crop: bool = True
    """Whether random shifts suit the images."""
    flip: bool = False
    """Whether a mirrored image keeps its class. Only a known data set can say so."""


def as_pixels(array: NDArray[Any], where: str) -> NDArray[Any]:
    """Images with their channels last, from any usual layout and range of values."""
    if array.dtype.kind not in "buif" or array.ndim not in (3, 4) or 0 in array.shape:
        raise UsageError(
            f"{where} has shape {array.shape} and type {array.dtype}. Images must be numbers, "
            "shaped (count, height, width) or with channels first or last."
        )
    if array.ndim == 3:
        array = array[..., None]
    elif _channels_first(array.shape, where):
        array = array.transpose(0, 2, 3, 1)
    if array.dtype != np.uint8:
        array = _narrow(array.astype(np.float32), where)
    return np.ascontiguousarray(array)


def _channels_first(shape: tuple[int, ...], where: str) -> bool:
    _, first, middle, last = shape
    if (first in _USUAL_CHANNELS) != (last in _USUAL_CHANNELS):
        return first in _USUAL_CHANNELS
    if first == middle or middle == last:  # square images leave the channels as the odd one out
        return first != middle
    if first == last:
        raise UsageError(
            f"{where} has shape {shape}, so either its second or its last axis could be the "
            "channels. Pad or resize the images to be square."
        )
    return first < last


def _narrow(values: NDArray[np.float32], where: str) -> NDArray[Any]:
    """Bytes, if the values are bytes in disguise: 0–255, or that divided by 255."""
    low, high = values.min(), values.max()
    if not np.isfinite(high - low):
        row = int(np.flatnonzero(~np.isfinite(values).all(axis=(1, 2, 3)))[0])
        raise UsageError(f"{where} has NaN or infinity in image {row}. Mend or drop that image.")
    if low >= 0 and high <= 255:
        scaled = values * 255 if high <= 1 else values
        rounded = scaled.round()
        if np.abs(scaled - rounded).max() < 0.1:  # loose enough for float16
            return rounded.astype(np.uint8)
    return values


def as_labels(
    arrays: list[NDArray[Any]], names: NDArray[Any] | None, where: str
) -> tuple[list[NDArray[np.int64]], tuple[str, ...]]:
    """Class indices for each split and the class names, from numbers, text or one-hot rows."""
    columns = [_one_column(array, where) for array in arrays]
    values, indices = np.unique(np.concatenate(columns), return_inverse=True)
    if len(values) < 2:
        raise UsageError(f"{where} has only the class {values[0]}. A classifier needs two or more.")
    if names is None or values.dtype.kind not in "iu":
        names = values
    elif values[0] >= 0 and values[-1] < len(names):
        names = names[values]
    elif len(names) != len(values):
        raise UsageError(
            f"{where} has labels from {values[0]} to {values[-1]} but {len(names)} class names. "
            "Give one name for each class."
        )
    splits = np.split(indices.astype(np.int64), np.cumsum([len(c) for c in columns])[:-1])
    text = (name.decode(errors="replace") if isinstance(name, bytes) else name for name in names)
    return splits, tuple(map(str, text))


def _one_column(labels: NDArray[Any], where: str) -> NDArray[Any]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise UsageError(
            f"The labels in {where} have shape {labels.shape} and are not one-hot. "
            "Give exactly one class for each image."
        )
    if labels.dtype.kind == "f":
        if (odd := np.flatnonzero(~np.isfinite(labels) | (labels != labels.round()))).size:
            raise UsageError(
                f"Label {odd[0]} in {where} is {labels[odd[0]]}. Labels must be classes: "
                "whole numbers or text."
            )
        return labels.astype(np.int64)
    return labels
