"""Reading CIFAR-10 and CIFAR-100: the Python or the binary version, packed or not."""

from __future__ import annotations

import re
import tarfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evolve.errors import UsageError
from evolve_trainers.data.images import Source
from evolve_trainers.data.pickles import as_text, unpickle

_SPLITS = {"train": r"(data_batch_\d|train)(\.bin)?", "test": r"(test_batch|test)(\.bin)?"}
_NAMES = r"batches\.meta(\.txt)?|meta|fine_label_names\.txt"
_IMAGE_BYTES = 3 * 32 * 32
_MAX_BYTES = 4 * 2**30
_MOST_UNNAMED_CLASSES = 2**16


def find_cifar(path: Path) -> Path | None:
    """Find the CIFAR archive or folder of batches at or in `path`, or return None."""
    for place in (path, *sorted(path.glob("cifar-10*"))):
        if place.is_dir():
            if any(re.fullmatch(_SPLITS["train"], p.name) and p.is_file() for p in place.iterdir()):
                return place
        elif place.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
            return place
    return None


def read_cifar(path: Path, test: bool) -> Source | None:
    """Read CIFAR's test or training split from an archive or a folder of batches."""
    split = "test" if test else "train"
    try:
        files = _contents(path, f"{_SPLITS[split]}|{_NAMES}")
        batches = [_batch(n, files[n]) for n in sorted(files) if not re.fullmatch(_NAMES, n)]
        if not batches:
            if test:
                return None
            raise UsageError(f"{path} holds no CIFAR batches. Unpack any other archive first.")
        planes = np.concatenate([pixels for pixels, _ in batches]).reshape(-1, 3, 32, 32)
        labels = np.concatenate([labels for _, labels in batches]).astype(np.int64)
        count = min(int(labels.max()) + 1, _MOST_UNNAMED_CLASSES)
        classes = _class_names(files) or tuple(map(str, range(count)))
        if labels.min() < 0 or labels.max() >= len(classes):
            raise ValueError("its labels do not fit its classes")
    except MemoryError:
        raise UsageError(f"{path} is damaged or does not fit in memory. Fetch it again.") from None
    except KeyError as error:
        raise UsageError(
            f"{path} cannot be read as CIFAR: it lacks {error}. Fetch it again."
        ) from None
    except (
        *(OSError, EOFError, ValueError, TypeError, OverflowError),
        *(tarfile.TarError, zlib.error),
    ) as error:
        raise UsageError(f"{path} cannot be read as CIFAR: {error}. Fetch it again.") from None
    pixels = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
    return Source(f"cifar{len(classes)}", pixels, labels, classes, flip=True)


def _contents(path: Path, pattern: str) -> dict[str, bytes]:
    if path.is_dir():
        files = [p for p in path.iterdir() if re.fullmatch(pattern, p.name) and p.is_file()]
        _check_size(sum(file.stat().st_size for file in files))
        return {file.name: file.read_bytes() for file in files}
    contents = {}
    with tarfile.open(path) as archive:  # read in place: nothing is unpacked to disk
        for member in archive:
            _check_size(member.offset_data + member.size)
            name = member.name.rpartition("/")[2]
            if (
                member.isfile()
                and re.fullmatch(pattern, name)
                and (file := archive.extractfile(member))
            ):
                contents[name] = b"".join(iter(partial(file.read, 2**20), b""))
        while archive.fileobj.read(2**20):  # gzip's checksum comes last
            _check_size(archive.fileobj.tell())
    return contents


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise ValueError(f"it holds more than the limit of {_MAX_BYTES:,} bytes")


def _batch(name: str, content: bytes) -> tuple[Any, Any]:
    if name.endswith(".bin"):
        label_bytes = 1 if "batch" in name else 2  # CIFAR-100 has a coarse label first
        if not content or len(content) % (label_bytes + _IMAGE_BYTES):
            raise ValueError(f"{name} is cut short")
        rows = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _IMAGE_BYTES)
        return rows[:, label_bytes:], rows[:, label_bytes - 1]
    batch = unpickle(content)
    pixels, labels = batch["data"], batch["fine_labels" if "fine_labels" in batch else "labels"]
    if not (
        isinstance(pixels, np.ndarray)
        and pixels.shape[1:] in ((_IMAGE_BYTES,), (3, 32, 32))
        and (pixels.dtype == np.uint8 or np.array_equal(pixels, pixels.astype(np.uint8)))
    ):
        raise ValueError(f"the data of {name} is not rows of {_IMAGE_BYTES:,} bytes")
    labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
    if len(labels) != len(pixels) or not all(
        isinstance(label, int | float) and label % 1 == 0 for label in labels
    ):
        raise ValueError(f"{name} does not have one whole number as the label of each image")
    return pixels.astype(np.uint8, copy=False), np.array(list(labels), np.int64)


def _class_names(files: dict[str, bytes]) -> tuple[str, ...]:
    for name, content in files.items():
        if name.endswith(".txt"):
            return tuple(filter(None, map(str.strip, content.decode().splitlines())))
        if re.fullmatch(_NAMES, name):
            meta = unpickle(content)
            key = "fine_label_names" if "fine_label_names" in meta else "label_names"
            return tuple(map(as_text, meta[key]))
    return ()
