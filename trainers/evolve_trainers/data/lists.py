"""Splits that lists of file names give to class folders, as Food-101's `meta/test.txt` does."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evolve.errors import UsageError
from evolve.files.tables import MAX_BYTES, read_table
from evolve.files.text import read_text
from evolve_trainers.data.labelled import SplitTable
from evolve_trainers.data.splits import HELD_OUT
from evolve_trainers.data.tree import (
    Split,
    holds_images,
    is_image,
    is_sheet,
    listing,
    split_in,
    unwrapped,
    words,
)

_log = logging.getLogger("evolve")
_CELL_END = re.compile(r"[,;\t]| \d+$")
_TEXT = (".txt", ".csv", ".tsv", ".lst")
_OTHER_FORMATS = (".json", ".jsonl", ".mat", ".npy", ".pkl", ".xlsx")
_REMEDY = "To keep the splits, give a CSV with the columns file, label and split."
_Steps = tuple[str, ...]


class _List(NamedTuple):
    file: Path
    split: Split
    rows: set[int]


class _Images:
    """Finds the image that a line of a list names, by its whole path or the end of it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[int, _Steps]]]:
        by_name: dict[str, list[tuple[int, _Steps]]] = {}
        for row, steps in enumerate(map(_steps, self._paths)):
            by_name.setdefault(steps[-1], []).append((row, steps))
        return by_name

    def fitting(self, cells: Iterable[str]) -> tuple[str, list[int]]:
        """The first cell that names any images, and those."""
        for cell in cells:
            steps = _steps(cell)
            # A bare number may be a label or a line's number as well as a file's name.
            if not steps or cell.isdigit():
                continue
            alike = self._by_name.get(steps[-1], [])
            for length in range(len(steps), min(len(steps), 2) - 1, -1):
                if found := [row for row, own in alike if own[-length:] == steps[-length:]]:
                    return cell, found
        return "", []

    def named(self, file: Path, lines: Iterable[tuple[int, Iterable[str]]]) -> set[int]:
        """The images that some numbered lines name, one each at most."""
        rows: set[int] = set()
        for number, cells in lines:
            cell, found = self.fitting(cells)
            if len(found) > 1:
                raise _doubt(f"{file}, line {number}: {cell} fits {len(found)} images")
            rows.update(found)
        return rows


def has_lists(root: Path) -> bool:
    """Whether any file might set images apart."""
    return any(_files(root, _TEXT))


def listed_splits(root: Path, paths: Sequence[str]) -> list[Split | None]:
    """Each image's split, if a list names it. What is set apart is never also trained on."""
    images = _Images(paths)
    lists = [one for file in _files(root, _TEXT) for one in _read(file, images) if one.rows]
    held_out = [one for one in lists if one.split != "train"]
    for one, other in combinations(held_out, 2):
        if one.rows != other.rows if one.split == other.split else one.rows & other.rows:
            raise _doubt(f"{one.file} and {other.file} divide the images in different ways")
    splits = {row: one.split for one in (*lists, *held_out) for row in one.rows}
    return [splits.get(row) for row in range(len(paths))]


def warn_of_leaks(root: Path, listed: Sequence[Split | None]) -> None:
    """Name what suggests that images which will be trained on were meant to be set apart."""
    if "train" in listed and None in listed:
        _log.warning(
            "Training also on the images in %s that its training list leaves out: %d. %s",
            *(root, listed.count(None), _REMEDY),
        )
    if "valid" not in listed and "test" not in listed:
        for path in _files(root, _TEXT + _OTHER_FORMATS):
            name = path.stem.lower()
            if "split" in name or HELD_OUT.match(name) or split_in(path.name) in ("valid", "test"):
                _log.warning("Not using %s, so any image may be trained on. %s", path, _REMEDY)


def warn_of_file_names(paths: Sequence[str], classes: Sequence[str]) -> None:
    """Say if the names of images that nothing sets apart tell splits, as `cat/test_1.png` does."""
    # A class may be called `test tube`.
    of_classes = {word.lower() for name in classes for word in words(name)} - {"train"}
    stems = (words(PurePosixPath(path).stem) for path in paths)
    splits = [split_in(" ".join(w for w in stem if w.lower() not in of_classes)) for stem in stems]
    named = [path for path, split in zip(paths, splits, strict=True) if split in ("valid", "test")]
    if named and len(set(splits)) > 1:
        _log.warning(
            "A file's name does not set it apart, so images such as %s may be trained on: %d. "
            "Move the splits into folders called train, val and test, or give a CSV with the "
            "columns file, label and split.",
            *(named[0], len(named)),
        )


def _doubt(cause: str) -> UsageError:
    return UsageError(
        f"{cause}. Keep one list for each split, with a path such as cat/1.jpg on each line; or "
        "--set data.class_level=1 ignores the lists."
    )


def _files(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Those from `root` down to the class folders, and in the imageless folders on the way."""
    inner = unwrapped(root)
    for above in (one for one in (inner, *inner.parents) if one.is_relative_to(root)):
        for folder in (above, *(one for one in listing(above)[0] if not holds_images(one))):
            yield from (folder / n for n in listing(folder)[1] if n.lower().endswith(suffixes))


def _steps(path: str) -> _Steps:
    path = path.replace("\\", "/")
    return PurePosixPath(os.path.splitext(path)[0] if is_image(path) else path).parts


def _read(file: Path, images: _Images) -> list[_List]:
    """The splits that a file gives, by its name or by one of its columns."""
    split = split_in(file.name)
    if split in ("valid", "test"):
        return [_List(file, split, images.named(file, _lines(file)))]
    if is_sheet(file.name) and (lists := _read_columns(file, images)):
        return lists
    if split:
        with suppress(UsageError):  # a training list sets nothing apart, so it stops no run
            return [_List(file, split, images.named(file, _lines(file)))]
    return []


def _lines(file: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_text(file, MAX_BYTES).splitlines(), 1):
        yield number, [cell.strip(' "') for cell in _CELL_END.split(line.strip())]


def _read_columns(file: Path, images: _Images) -> list[_List]:
    try:
        table = read_table(file)
    except UsageError:  # some other text
        return []
    if not any(images.fitting(cells)[1] for cells in table.rows):
        return []
    parted = SplitTable.of(table, "train", None)
    if not parted.split_columns:
        return []
    lines: dict[Split, list[tuple[int, list[str]]]] = {}
    for split, number, cells in zip(parted.splits, table.lines, table.rows, strict=True):
        lines.setdefault(split or "train", []).append((number, cells))
    return [_List(file, split, images.named(file, lines[split])) for split in lines]
