"""Read splits from lists of file names beside class folders, like Food-101's `meta/test.txt`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from evolve.errors import UsageError
from evolve.files.tables import MAX_BYTES, read_table
from evolve.files.text import read_text
from evolve.settings.data import DataSettings
from evolve_trainers.data.images import Source
from evolve_trainers.data.labelled import SplitTable
from evolve_trainers.data.pictures import Files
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

_CELL_END = re.compile(r"[,;\t]| \d+$")
_TEXT = (".txt", ".csv", ".tsv", ".lst")
_OTHER_FORMATS = (".json", ".jsonl", ".mat", ".npy", ".pkl", ".xlsx")
_SCORED = ("valid", "test")
_COMMON_SHARE = 0.02
"""The share of file names that must have a word such as `test` for it to suggest a split."""
_Steps = tuple[str, ...]


class _List(NamedTuple):
    file: Path
    split: Split
    rows: set[int]
    missed: list[int]
    """The numbers of the lines that name no image."""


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
        """Return the first cell that names any images, and those images' rows."""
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

    def named(self, file: Path, split: Split, lines: Iterable[tuple[int, Sequence[str]]]) -> _List:
        """Resolve the numbered lines of a split's list to images, and note lines that name none."""
        rows, missed = set(), []
        for number, cells in lines:
            cell, found = self.fitting(cells)
            if len(found) > 1:
                raise _doubt(f"{file}, line {number}: {cell} fits {len(found)} images")
            rows.update(found)
            is_heading = cells[0].startswith("#") or not (rows or any(map(is_image, cells)))
            if not found and any(cells) and not is_heading:
                missed.append(number)
        return _List(file, split, rows, missed)


def has_lists(root: Path) -> bool:
    """Tell whether any file beside the class folders might set images apart."""
    return any(_files(root, _TEXT))


def listed_splits(root: Path, paths: Sequence[str], options: DataSettings) -> list[str]:
    """Return each image's split as the lists give it, or `skip` if it is not to be used.

    An image that any list sets apart is never trained on.
    """
    images = _Images(paths)
    lists = [
        one
        for file in _files(root, _TEXT)
        for one in _read(file, images, options.encoding)
        if one.rows
    ]
    held_out = [one for one in lists if one.split != "train"]
    for one, other in combinations(held_out, 2):
        if one.rows != other.rows if one.split == other.split else one.rows & other.rows:
            raise _doubt(f"{one.file} and {other.file} divide the images in different ways")
    splits = {row: one.split for one in (*lists, *held_out) for row in one.rows}
    unlisted = [path for row, path in enumerate(paths) if row not in splits]
    if unlisted and options.unlisted is None:
        _check_complete(lists, unlisted)
    if options.reader > 1 and not (lists and options.unlisted):
        _check_all_used(root, lists)
        if options.unlisted:
            raise UsageError(
                f"data.unlisted needs a list of images, and {root} has none. Remove it."
            )
    return [splits.get(row, options.unlisted or "train") for row in range(len(paths))]


def _check_complete(lists: Sequence[_List], unlisted: Sequence[str]) -> None:
    """Refuse to train on unlisted images if the lists suggest that some were to be set apart."""
    for one in (one for one in lists if one.split == "train" or one.missed):
        cause = f"{one.file} lists the training images"
        if one.split != "train":
            cause = f"{one.file}, line {one.missed[0]} names no image"
        raise UsageError(
            f"{cause}, and no list has {len(unlisted):,} of the images, such as {unlisted[0]}. "
            "Complete the lists, or say what those images are for with --set data.unlisted=train, "
            "valid, test or skip."
        )


def _check_all_used(root: Path, lists: Sequence[_List]) -> None:
    """Refuse a file that is named for a held-out split, if no usable list gives that split."""
    given = {one.split for one in lists} - {"train"}
    for path in (path for path in _files(root, _TEXT + _OTHER_FORMATS) if path.stat().st_size):
        name, split = path.stem.lower(), split_in(path.name)
        divides = not given and ("split" in name or HELD_OUT.match(name))
        if divides or (split in ("valid", "test") and split not in given):
            raise _doubt(f"{path} seems to set images apart, but evolve cannot tell which")


def with_named_splits(source: Source, options: DataSettings, test: bool) -> Source | None:
    """Split a data set of files by names such as `cat/test_1.png`, if the settings say so.

    Return the test split, or else the other splits. Such names are refused if they are common and
    the settings do not say what they mean.
    """
    assert isinstance(source.images, Files)
    paths = source.images.paths
    # A class may be called `test tube`.
    of_classes = {word.lower() for name in source.classes for word in words(name)} - {"train"}
    stems = (words(PurePosixPath(path).stem) for path in paths)
    splits = [split_in(" ".join(w for w in stem if w.lower() not in of_classes)) for stem in stems]
    if not options.split_by_name:
        named = [path for path, split in zip(paths, splits, strict=True) if split in _SCORED]
        if len(set(splits)) > 1 and len(named) >= _COMMON_SHARE * len(paths):
            raise UsageError(
                f"The names of {len(named):,} images, such as {named[0]}, seem to set them apart. "
                "Use the names with --set data.split_by_name=true, or ignore them with false."
            )
        return source
    rows = np.flatnonzero([(split == "test") == test for split in splits])
    valid = np.array([splits[row] == "valid" for row in rows], bool)
    return source.take(rows, valid if valid.any() else None) if len(rows) else None


def _doubt(cause: str) -> UsageError:
    return UsageError(
        f"{cause}. Keep one list for each split, with a path such as cat/1.jpg on each line; or "
        "--set data.class_level=1 ignores the lists."
    )


def _files(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files from `root` down to the class folders, and in imageless folders there."""
    inner = unwrapped(root)
    for above in (one for one in (inner, *inner.parents) if one.is_relative_to(root)):
        for folder in (above, *(one for one in listing(above)[0] if not holds_images(one))):
            yield from (folder / n for n in listing(folder)[1] if n.lower().endswith(suffixes))


def _steps(path: str) -> _Steps:
    path = path.replace("\\", "/")
    return PurePosixPath(os.path.splitext(path)[0] if is_image(path) else path).parts


def _read(file: Path, images: _Images, encoding: str | None) -> list[_List]:
    """Read the splits that a file gives, by its name or by one of its columns."""
    split = split_in(file.name)
    if split in ("valid", "test"):
        return [images.named(file, split, _lines(file, encoding))]
    if is_sheet(file.name) and (lists := _read_columns(file, images, encoding)):
        return lists
    if split:
        with suppress(UsageError):  # names such as 1.jpg may recur in each class
            return [images.named(file, split, _lines(file, encoding))]
    return []


def _lines(file: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_text(file, MAX_BYTES, encoding).splitlines(), 1):
        yield number, [cell.strip(' "') for cell in _CELL_END.split(line.strip())]


def _read_columns(file: Path, images: _Images, encoding: str | None) -> list[_List]:
    try:
        table = read_table(file, encoding=encoding)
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
    return [images.named(file, split, lines[split]) for split in lines]
