"""Finding files among the litter of archives and notebooks, and telling splits by their names."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from evolve.errors import UsageError

Split = Literal["train", "valid", "test"]

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
    *(".heic", ".heif", ".dcm"),  # not readable, but better named than passed over
)
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")
_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_called(name: str) -> Split | None:
    """The split whose name this is."""
    return _SPLITS.get(name.lower())


def split_in(name: str) -> Split | None:
    """The split that a name such as `train_images`, `trainLabels.csv` or `val2017` mentions."""
    return next(filter(None, map(split_called, words(name))), None)


def words(name: str) -> list[str]:
    return re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)


def is_sheet(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", ".csv.gz", ".tsv.gz"))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _entries(folder: Path) -> Iterator[tuple[str, bool]]:
    """Each name in a folder, and whether it is a folder's."""
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.name not in _LITTER:
                    yield entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
    except OSError as error:
        raise UsageError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from None


def listing(folder: Path) -> tuple[list[Path], list[str]]:
    """A folder's folders and the names of its files, in an order that no file system changes."""
    entries = sorted(_entries(folder), key=lambda entry: unicodedata.normalize("NFC", entry[0]))
    folders = [folder / name for name, is_folder in entries if is_folder]
    return folders, [name for name, is_folder in entries if not is_folder]


def walk(folder: Path, suffixes: tuple[str, ...], above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The paths of the files with these suffixes under a folder. Links are followed."""
    real = folder.resolve()
    if any(outer.is_relative_to(real) for outer in above):  # a link that leads back up
        return
    folders, names = listing(folder)
    yield from (os.path.join(folder, name) for name in names if name.lower().endswith(suffixes))
    for inner in folders:
        yield from walk(inner, suffixes, (*above, real))


def holds_images(folder: Path) -> bool:
    at_hand = (is_image(name) and not is_folder for name, is_folder in _entries(folder))
    return any(at_hand) or any(walk(folder, IMAGE_SUFFIXES))


def filled(folder: Path) -> list[Path]:
    """The folders in a folder that hold images."""
    return [inner for inner in listing(folder)[0] if holds_images(inner)]


def unwrapped(folder: Path) -> Path:
    """Step into the one folder that holds everything, as unpacking an archive tends to leave."""
    if any(is_image(name) or is_sheet(name) for name, _ in _entries(folder)):
        return folder
    inner = filled(folder)
    only_wraps = len(inner) == 1 and not folder.resolve().is_relative_to(inner[0].resolve())
    return unwrapped(inner[0]) if only_wraps else folder
