"""Splits that lists of file names give to class folders, as Food-101's `meta/test.txt` does."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path, PurePosixPath

from evolve.errors import UsageError
from evolve.files.tables import MAX_BYTES
from evolve.files.text import read_text
from evolve_trainers.data.images import Split
from evolve_trainers.data.tree import holds_images, is_image, listing, split_in, unwrapped

_log = logging.getLogger("evolve")
_CELL_END = re.compile(r"[,;\t]| \d+$")
_TEXT = (".txt", ".csv", ".tsv", ".lst")
_OTHER_FORMATS = (".json", ".jsonl", ".mat", ".npy", ".pkl", ".xlsx")
_Steps = tuple[str, ...]


def find_lists(root: Path) -> list[Path]:
    """The text files that are named for validation or testing."""
    return [path for path in _files(root, _TEXT) if split_in(path.name) in ("valid", "test")]


def warn_of_unused_lists(root: Path) -> None:
    """Where no list set an image apart, name those that seem meant to, such as `test_list.mat`."""
    for path in _files(root, _TEXT + _OTHER_FORMATS):
        if "split" in path.name.lower() or split_in(path.name) in ("valid", "test"):
            _log.warning(
                "Not using %s, so any image may be trained on. To keep its splits, give a CSV "
                "with the columns file, label and split.",
                path,
            )


def listed_splits(lists: Sequence[Path], paths: Sequence[str]) -> list[Split]:
    """Each image's split: that of the list that names it, or else training."""
    by_name: dict[str, list[tuple[int, _Steps]]] = {}
    for row, steps in enumerate(map(_steps, paths if lists else ())):
        by_name.setdefault(steps[-1], []).append((row, steps))
    named = {file: rows for file in lists if (rows := _rows(file, by_name))}
    for one, other in combinations(named, 2):
        same_split = split_in(one.name) == split_in(other.name)
        if named[one] != named[other] if same_split else named[one] & named[other]:
            raise _doubt(f"{one} and {other} divide the images in different ways")
    splits = {row: split_in(file.name) for file, rows in named.items() for row in rows}
    return [splits.get(row) or "train" for row in range(len(paths))]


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


def _rows(file: Path, by_name: dict[str, list[tuple[int, _Steps]]]) -> set[int]:
    """The images that a list names, by whole paths or their ends."""
    rows: set[int] = set()
    for number, line in enumerate(read_text(file, MAX_BYTES).splitlines(), 1):
        for cell in (cell.strip(' "') for cell in _CELL_END.split(line.strip())):
            steps = _steps(cell)
            # A bare number may be a label or a line's number as well as a file's name.
            if not steps or cell.isdigit():
                continue
            alike = by_name.get(steps[-1], [])
            for length in range(len(steps), min(len(steps), 2) - 1, -1):
                if found := [row for row, own in alike if own[-length:] == steps[-length:]]:
                    break
            if len(found) > 1:
                raise _doubt(f"{file}, line {number}: {cell} fits {len(found)} images")
            if found:
                rows.add(found[0])
                break
    return rows
