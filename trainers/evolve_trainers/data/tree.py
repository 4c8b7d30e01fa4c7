"""List a data set's files, skipping hidden and system ones, and recognise splits by name."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from PIL import Image

from evolve.errors import UsageError
from evolve_trainers.data.deep import TIFF_STARTS

Split = Literal["train", "valid", "test"]

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
    *(".heic", ".heif", ".dcm"),  # not readable, but better named than passed over
)
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
"""The formats that Pillow may open. It hands some others to outside programs."""
_OTHER_SUFFIXES = (
    *(".txt", ".md", ".csv", ".tsv", ".lst", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".html"),
    *(".py", ".ipynb", ".mat", ".pkl", ".xlsx", ".parquet", ".arrow", ".db", ".ini", ".pdf"),
)
_BESIDE_IMAGES = (".dng", ".cr2", ".nef", ".arw", ".ovr", ".thm")
"""Suffixes of cameras' raw files and previews, which are skipped though they look like images."""
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")
_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_called(name: str) -> Split | None:
    """Return the split that has exactly this name, if any."""
    return _SPLITS.get(name.lower())


def split_in(name: str) -> Split | None:
    """Return the split that a name such as `trainLabels.csv` or `val2017` mentions."""
    return next(filter(None, map(split_called, words(name))), None)


def words(name: str) -> list[str]:
    return re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)


def is_sheet(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", ".csv.gz", ".tsv.gz"))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def may_be_image(name: str) -> bool:
    """Tell whether a file's suffix leaves it open that the file is an image."""
    return not name.lower().endswith(_OTHER_SUFFIXES)


def is_image_file(path: str) -> bool:
    """Tell whether a file is an image, by its suffix or else by its first bytes."""
    if is_image(path):
        return True
    if not may_be_image(path) or path.lower().endswith(_BESIDE_IMAGES) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(4) in TIFF_STARTS or bool(Image.open(file, formats=pillow_formats()))
    except Image.DecompressionBombError:  # reading it will name the fault
        return True
    except Exception:  # decoders raise nearly anything on other files
        return False


def pillow_formats() -> list[str]:
    """Return those of `FORMATS` that this build of Pillow can open."""
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _entries(folder: Path) -> Iterator[tuple[str, bool]]:
    """Yield each name in a folder, and whether it is a folder's."""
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
    """List a folder's folders and the names of its files, in the same order on every system."""
    entries = sorted(_entries(folder), key=lambda entry: unicodedata.normalize("NFC", entry[0]))
    folders = [folder / name for name, is_folder in entries if is_folder]
    return folders, [name for name, is_folder in entries if not is_folder]


def walk(
    folder: Path, wanted: Callable[[str], bool], above: tuple[Path, ...] = ()
) -> Iterator[str]:
    """Yield the paths of the wanted files under a folder. Links are followed."""
    real = folder.resolve()
    if any(outer.is_relative_to(real) for outer in above):  # a link that leads back up
        return
    folders, names = listing(folder)
    yield from filter(wanted, (os.path.join(folder, name) for name in names))
    for inner in folders:
        yield from walk(inner, wanted, (*above, real))


def images_under(folder: Path) -> Iterator[str]:
    """Yield the paths of the image files under a folder, whatever their suffixes."""
    return walk(folder, is_image_file)


def holds_images(folder: Path) -> bool:
    at_hand = (is_image(name) and not is_folder for name, is_folder in _entries(folder))
    return any(at_hand) or any(images_under(folder))


def filled(folder: Path) -> list[Path]:
    """List the folders in a folder that hold images."""
    return [inner for inner in listing(folder)[0] if holds_images(inner)]


def unwrapped(folder: Path) -> Path:
    """Step into the one folder that holds everything, as unpacking an archive tends to leave."""
    if any(is_image(name) or is_sheet(name) for name, _ in _entries(folder)):
        return folder
    inner = filled(folder)
    only_wraps = len(inner) == 1 and not folder.resolve().is_relative_to(inner[0].resolve())
    return unwrapped(inner[0]) if only_wraps else folder
