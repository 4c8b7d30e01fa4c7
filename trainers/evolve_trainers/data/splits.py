"""Telling the split of each row of a table, from one of its columns or from its files' folders."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from evolve.errors import UsageError
from evolve_trainers.data import columns
from evolve_trainers.data.images import Split
from evolve_trainers.data.tree import split_called, split_in, words

Fault = Callable[[int, str], UsageError]
"""Makes the error for a row."""

YES_NO = {"0": False, "1": True, "false": False, "true": True}
_FLAG = re.compile(r"(?:is|in)(train|val|test)(?:ing|id|idation)?(?:image|img|set)?")
_MOST_VALUES = 8


def is_flag(name: str) -> bool:
    """Whether a column has a name such as `is_valid`."""
    return bool(_FLAG.fullmatch(columns.plain(name)))


def split_columns(
    header: Iterable[str], cells: Callable[[str], Sequence[str]], label: str | None
) -> list[str]:
    """The columns that give splits: flags, and those that hold the names of two splits."""
    names = [name for name in header if name]
    labels = columns.matching(names, [label] if label else columns.LABEL + columns.OTHER_LABEL)
    found = []
    for name in (name for name in names if name not in labels):
        values = set(cells(name))
        if 1 < len(values) <= _MOST_VALUES and (
            is_flag(name) or len(set(map(_split_of, values)) - {None}) > 1
        ):
            found.append(name)
    return found


def _split_of(cell: str) -> Split | None:
    """Also of `PublicTest` and `train_set`, but of no sentence or file name."""
    return split_in(cell) if len(words(cell)) <= 2 and "." not in cell else None


def splits_by_columns(
    names: Sequence[str], cells: Callable[[str], Sequence[str]], fault: Fault
) -> list[Split]:
    """Each row's split, from what `split_columns` found."""
    read = [_read(name, cells(name), fault) for name in names]
    splits: list[Split] = []
    for row, answers in enumerate(zip(*read, strict=True)):
        said: set[Split] = {split for split, sure in answers if sure} or {
            "valid" if any(split == "valid" for split, _ in answers) else "train"
        }
        if len(said) > 1:
            raise fault(row, f"{' and '.join(names)} give different splits. Remove one column.")
        splits.append(said.pop())
    return splits


def _read(name: str, cells: Sequence[str], fault: Fault) -> list[tuple[Split, bool]]:
    """The split that each cell gives, and whether it says so outright."""
    meanings: dict[str, tuple[Split, bool]] = {}
    flag = _FLAG.fullmatch(columns.plain(name))
    for cell in dict.fromkeys(cells):
        if flag and (yes := YES_NO.get(cell.lower().removesuffix(".0"))) is not None:
            flagged = split_called(flag[1]) or "train"
            meanings[cell] = (flagged if yes else "valid" if flagged == "train" else "train"), yes
        elif not flag and (split := _split_of(cell)):
            meanings[cell] = split, True
        else:
            allowed = "0 or 1" if flag else "train, val or test"
            raise fault(
                cells.index(cell), f"{name} is {cell!r}. Write {allowed}, or remove the column."
            )
    return [meanings[cell] for cell in cells]


def splits_by_folders(paths: Sequence[str], root: Path, fault: Fault) -> list[Split] | None:
    """Each file's split, if they lie in the folders of several, such as train/ and test/."""

    @cache
    def steps(folder: str) -> tuple[str, ...]:
        return Path(os.path.relpath(folder, root)).parts

    folders = [steps(os.path.dirname(path)) for path in paths]
    distinct = set(folders)
    for depth in range(min(map(len, distinct))):
        named = {one: split for one in distinct if (split := split_in(one[depth]))}
        if len(named) == len(distinct) and len(set(named.values())) > 1:
            return [named[one] for one in folders]
    held_out = {one for one in distinct if {"valid", "test"} & set(map(split_called, one))}
    if held_out and held_out != distinct:
        row = next(row for row, one in enumerate(folders) if one in held_out)
        raise fault(
            row,
            f"the folder of {paths[row]} may be a split. Add a column called split, with train, "
            "val or test for each image.",
        )
    return None
