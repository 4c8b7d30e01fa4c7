"""Reading the IDX files of MNIST and its like."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve_trainers.data.images import Source
from evolve_trainers.data.labels import as_labels

_MAX_BYTES = 16 * 2**30
_PREFIXES = {"train": "train", "test": "t10k"}
# Fashion-MNIST's files are named like MNIST's, and only its images may be mirrored.
_FASHION_BEGINS = (9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9, 5, 5, 7, 9)
_FASHION = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def find_idx(folder: Path, split: str = "train") -> tuple[Path, Path] | None:
    """Find a split's IDX files of images and labels in `folder`, or return None."""
    patterns = ("*ubyte*", "raw/*ubyte*", "*ubyte/*ubyte")  # the last is how Kaggle unpacks them
    files = [path for one in patterns for path in sorted(folder.glob(one)) if path.is_file()]
    found = []
    for kind in ("images", "labels"):
        pattern = rf"{_PREFIXES[split]}-{kind}[-.]idx\d-ubyte(\.gz)?"
        found += [path for path in files if re.fullmatch(pattern, path.name.lower())][:1]
    return (found[0], found[1]) if len(found) == 2 else None


def read_idx(name: str, folder: Path, test: bool) -> Source | None:
    """Read the test or training split of an MNIST-style data set from its IDX files.

    Classes are named by their numbers, except those of Fashion-MNIST.
    """
    train, files = find_idx(folder), find_idx(folder, "test" if test else "train")
    if train is None or files is None:
        return None
    pixels, numbers = _array(files[0], 3), _array(files[1], 1)
    if len(pixels) != len(numbers):
        raise UsageError(
            f"{files[0]} has {len(pixels)} images but {files[1].name} has {len(numbers)} labels. "
            "Fetch both from the same place."
        )
    is_fashion = tuple(_array(train[1], 1)[: len(_FASHION_BEGINS)]) == _FASHION_BEGINS
    (labels,), classes = as_labels([numbers], _FASHION if is_fashion else None, str(files[1]))
    name = "fashion-mnist" if is_fashion else name
    return Source(name, pixels[..., None], labels, classes, flip=is_fashion)


def _array(path: Path, dimensions: int) -> NDArray[np.uint8]:
    """Read one IDX file, gzipped or not, into an array, and check it against its header."""
    try:
        with path.open("rb") as raw:
            # By content, since browsers unpack files and keep their names.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            magic, *shape = struct.unpack(f">{1 + dimensions}I", file.read(4 * (1 + dimensions)))
            size, content = math.prod(shape), bytearray()
            if magic != 0x800 + dimensions:
                raise ValueError(f"it does not begin as an array of bytes with {dimensions} axes")
            if not 0 < size <= _MAX_BYTES:
                raise ValueError(f"its header gives {size:,} bytes, not from 1 to {_MAX_BYTES:,}")
            while len(content) <= size and (more := file.read(2**20)):
                content += more
        if len(content) != size:
            raise ValueError("its header does not match its content")
    except MemoryError:
        raise UsageError(f"{path} does not fit in memory. Save its images as files.") from None
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise UsageError(f"{path} is not a whole IDX file: {error}. Fetch it again.") from None
    return np.frombuffer(content, np.uint8).reshape(shape)
