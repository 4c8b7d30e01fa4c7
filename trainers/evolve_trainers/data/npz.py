"""Reading a `.npz` of images and labels."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve_trainers.data.images import Images, Source, as_labels, as_pixels

_TRAIN = (
    *(("x_train", "y_train"), ("train_images", "train_labels"), ("train_x", "train_y")),
    *(("x", "y"), ("images", "labels"), ("data", "labels"), ("arr_0", "arr_1")),
)
_VALID = (("x_val", "y_val"), ("x_valid", "y_valid"), ("val_images", "val_labels"))
_CLASSES = ("classes", "class_names")


def read_npz(path: Path) -> Source:
    """Arrays are read one by one, so those of a test split are never touched."""
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as file:
            return _read(file, path)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{path} is not a readable .npz file ({error}). Save it again with "
            "numpy.savez(path, x_train=images, y_train=labels)."
        ) from None


def _read(file: Any, path: Path) -> Source:
    keys = {key.lower(): key for key in file.files}

    def array(name: str) -> NDArray[Any]:
        try:
            return np.asarray(file[keys[name]])
        except ValueError:
            raise UsageError(
                f"{keys[name]} in {path} holds Python objects, which are not safe to load. Save "
                "it as numbers or text, as with numpy.array(values, dtype=str)."
            ) from None

    train, valid = (
        [pair for pair in pairs if keys.keys() >= set(pair)][:1] for pairs in (_TRAIN, _VALID)
    )
    if not train:
        raise UsageError(
            f"{path} holds {', '.join(file.files) or 'no arrays'}. Name the images x_train and "
            "their labels y_train."
        )
    pairs = train + valid
    pixels = [as_pixels(array(x), f"{keys[x]} in {path}") for x, _ in pairs]
    names = next((array(name).ravel() for name in _CLASSES if name in keys), None)
    labels, classes = as_labels([array(y) for _, y in pairs], names, str(path))
    splits = list(map(Images, pixels, labels))
    for split, (x, y) in zip(splits, pairs, strict=True):
        if len(split.pixels) != len(split.labels):
            raise UsageError(
                f"{path} has {len(split.pixels)} images in {keys[x]} but {len(split.labels)} "
                f"labels in {keys[y]}. Give one label for each image."
            )
        if (split.pixels.shape[1:], split.pixels.dtype) != (pixels[0].shape[1:], pixels[0].dtype):
            raise UsageError(
                f"The images in {keys[x]} and {keys[pairs[0][0]]} of {path} differ in size or in "
                "their range of values. Prepare both in the same way."
            )
    return Source(path.name, splits[0], classes, splits[1] if valid else None)
