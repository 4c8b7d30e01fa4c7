"""Reading CIFAR-10 and CIFAR-100: the Python or the binary version, packed or not."""

from __future__ import annotations

import io
import pickle
import re
import tarfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from evolve.errors import UsageError
from evolve_trainers.data.images import Source

_SPLITS = {"train": r"(data_batch_\d|train)(\.bin)?", "test": r"(test_batch|test)(\.bin)?"}
_NAMES = r"batches\.meta(\.txt)?|meta|fine_label_names\.txt"
_IMAGE_BYTES = 3 * 32 * 32


class _ArrayUnpickler(pickle.Unpickler):
    """Admits arrays and plain data. A pickle can otherwise run any code."""

    def find_class(self, module: str, name: str) -> Any:
        known = module.replace("numpy._core", "numpy.core"), name
        if known == ("numpy.core.multiarray", "_reconstruct"):
            return np.empty(0).__reduce__()[0]
        if known == ("numpy.core.numeric", "_frombuffer"):
            return np.empty(0).__reduce_ex__(5)[0]
        if known in (("numpy", "ndarray"), ("numpy", "dtype")):
            return getattr(np, name)
        if known == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: str.encode(text, "latin1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays are safe")


def find_cifar(path: Path) -> Path | None:
    """The archive or folder of batches that `path` is or holds."""
    for place in (path, *sorted(path.glob("cifar-10*"))):
        if place.is_dir():
            if any(re.fullmatch(_SPLITS["train"], p.name) and p.is_file() for p in place.iterdir()):
                return place
        elif place.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
            return place
    return None


def read_cifar(path: Path, test: bool) -> Source | None:
    """Read a split from what `find_cifar` found."""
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
        classes = _class_names(files) or tuple(map(str, range(labels.max() + 1)))
        if len(planes) != len(labels) or labels.min() < 0 or labels.max() >= len(classes):
            raise ValueError("its labels do not fit its images and classes")
    except (
        *(OSError, EOFError, ValueError, KeyError, TypeError, AttributeError),
        *(pickle.UnpicklingError, tarfile.TarError, zlib.error),
    ) as error:
        raise UsageError(f"{path} cannot be read as CIFAR: {error}. Fetch it again.") from None
    pixels = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
    return Source(f"cifar{len(classes)}", pixels, labels, classes, flip=True)


def _contents(path: Path, pattern: str) -> dict[str, bytes]:
    if path.is_dir():
        return {
            p.name: p.read_bytes()
            for p in path.iterdir()
            if re.fullmatch(pattern, p.name) and p.is_file()
        }
    contents = {}
    with tarfile.open(path, "r|*") as archive:  # read in place: nothing is unpacked to disk
        for member in archive:
            name = member.name.rpartition("/")[2]
            if (
                member.isfile()
                and re.fullmatch(pattern, name)
                and (file := archive.extractfile(member))
            ):
                contents[name] = file.read()
    return contents


def _unpickle(content: bytes) -> dict[str, Any]:
    loaded = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
    return {_text(key): value for key, value in loaded.items()}


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _batch(name: str, content: bytes) -> tuple[Any, Any]:
    if name.endswith(".bin"):
        label_bytes = 1 if "batch" in name else 2  # CIFAR-100 has a coarse label first
        rows = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _IMAGE_BYTES)
        return rows[:, label_bytes:], rows[:, label_bytes - 1]
    batch = _unpickle(content)
    labels = batch["fine_labels"] if "fine_labels" in batch else batch["labels"]
    return np.asarray(batch["data"], np.uint8), np.asarray(labels)


def _class_names(files: dict[str, bytes]) -> tuple[str, ...]:
    for name, content in files.items():
        if name.endswith(".txt"):
            return tuple(content.decode().split())
        if re.fullmatch(_NAMES, name):
            meta = _unpickle(content)
            return tuple(map(_text, meta.get("fine_label_names") or meta["label_names"]))
    return ()
