"""Reading a `.npz` of images and labels."""

from __future__ import annotations

import logging
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve_trainers.data.arrays import channels_last, measure
from evolve_trainers.data.images import Source
from evolve_trainers.data.labels import as_labels
from evolve_trainers.data.splits import is_flag
from evolve_trainers.data.tree import split_in, words

_log = logging.getLogger("evolve")


def _pairs(*splits: str) -> tuple[tuple[str, str], ...]:
    forms = (("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels"))
    return tuple((x.format(split), y.format(split)) for split in splits for x, y in forms)


_PLAIN = (("x", "y"), ("images", "labels"), ("data", "labels"), ("arr_0", "arr_1"))
_TRAIN, _VALID, _TEST = _pairs("train") + _PLAIN, _pairs("val", "valid"), _pairs("test")
_CLASSES = ("classes", "class_names")


class _Arrays:
    """The arrays of an open `.npz` file, each of which is read only when it is asked for."""

    def __init__(self, file: Any, path: Path) -> None:
        self._file, self._path = file, path
        self.keys: dict[str, str] = {key.lower(): key for key in file.files}

    def where(self, name: str) -> str:
        return f"{self.keys[name]} in {self._path}"

    def pair(self, pairs: tuple[tuple[str, str], ...]) -> list[tuple[str, str]]:
        return [pair for pair in pairs if self.keys.keys() >= set(pair)][:1]

    def array(self, name: str) -> NDArray[Any]:
        try:
            return np.asarray(self._file[self.keys[name]])
        except ValueError:
            raise UsageError(
                f"{self.where(name)} is damaged or holds Python objects, which are not safe to "
                "load. Save it as numbers or text, as with numpy.array(values, dtype=str)."
            ) from None

    def images(self, name: str) -> NDArray[Any]:
        images = channels_last(self.array(name), self.where(name))
        if images.dtype.name == "uint16" and images.max() <= 255:
            images = images.astype(np.uint8)
        alpha = images[..., 3:]
        is_opaque = images.shape[3] == 4 and alpha.min() == alpha.max() >= images.max()
        return images[..., :3] if is_opaque else images

    def lacks(self, advice: str) -> UsageError:
        return UsageError(
            f"{self._path} holds {', '.join(self.keys.values()) or 'no arrays'}. {advice}"
        )


@contextmanager
def _opened(path: Path) -> Iterator[_Arrays]:
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as file:
            yield _Arrays(file, path)
    except MemoryError:
        raise UsageError(
            f"{path} does not fit in memory. Save its images as files or Parquet, which can stream."
        ) from None
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{path} is not a readable .npz file ({error}). Save it again with "
            "numpy.savez(path, x_train=images, y_train=labels)."
        ) from None


def read_npz(path: Path, test: bool) -> Source | None:
    """Read the test images, or else the training images followed by those for validation."""
    with _opened(path) as arrays:
        if not (train := arrays.pair(_TRAIN)):
            raise arrays.lacks("Name the images x_train and their labels y_train.")
        for name in filter(_gives_splits, arrays.keys) if train[0] in _PLAIN else ():
            raise UsageError(
                f"{arrays.where(name)} seems to divide the images into splits. Save those as "
                "x_train, x_val and x_test, with y_train and so on."
            )
        other = arrays.pair(_TEST if test else _VALID)
        if test and not (other and _is_labelled(arrays.array(other[0][1]))):
            return None
        names = next((arrays.array(n).ravel().tolist() for n in _CLASSES if n in arrays.keys), None)
        # With the training labels, since a test split may lack a class.
        labels, classes = as_labels([arrays.array(y) for _, y in train + other], names, str(path))
        pairs, labels = (other, labels[1:]) if test else (train + other, labels)
        stacks = [arrays.images(x) for x, _ in pairs]
        for (x, y), images, numbers in zip(pairs, stacks, labels, strict=True):
            if len(images) != len(numbers):
                raise UsageError(
                    f"{arrays.where(x)} has {len(images)} images but {arrays.keys[y]} has "
                    f"{len(numbers)} labels. Give one label for each image."
                )
        if len(stacks) == 1:
            return Source(path.name, stacks[0], labels[0], classes)
        first, second = (
            (images.shape[1:], levels.scale, levels.values == "raw", images.dtype.name == "uint16")
            for (x, _), images in zip(pairs, stacks, strict=True)
            for levels in [measure(images, arrays.where(x))]
        )
        if first != second:
            raise UsageError(
                f"The images of {arrays.keys[pairs[0][0]]} and {arrays.where(pairs[1][0])} differ "
                "in size or in their range of values. Prepare both in the same way."
            )
    valid = np.repeat([False, True], list(map(len, labels)))
    return Source(path.name, np.concatenate(stacks), np.concatenate(labels), classes, valid)


def _gives_splits(name: str) -> bool:
    """Whether an array has a name such as `split`, `is_test` or `test_idx`."""
    picks_rows = {"idx", "index", "indices", "mask"} & set(words(name))
    return name in ("split", "splits") or is_flag(name) or bool(split_in(name) and picks_rows)


def _is_labelled(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind not in "if" or bool((labels >= 0).any())


def read_npz_inputs(path: Path) -> NDArray[Any]:
    """Read the images to predict on: the test images if there are any, or else the only images."""
    with _opened(path) as arrays:
        usual = [x for x, _ in _TEST + _TRAIN + _VALID if x in arrays.keys]
        if not usual and len(arrays.keys) != 1:
            raise arrays.lacks("Name the images x.")
        if len(usual) > 1:
            _log.warning("Of the images in %s, taking %s.", path, arrays.keys[usual[0]])
        return arrays.images((usual or list(arrays.keys))[0])
