"""Telling the split of each row of a table, from one of its columns or from its files' folders."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from evolve.errors import UsageError
from evolve.files.numbers import is_number
from evolve_trainers.data import columns
from evolve_trainers.data.tree import Split, split_called, split_in, words

Fault = Callable[[int, str], UsageError]
"""A function that makes a UsageError from a row's number and a message."""

YES_NO = {"0": False, "1": True, "false": False, "true": True}
_FLAG = re.compile(r"(is|in)?(train|val|test)(?:ing|id|idation)?(?:image|img|set)?")
_OF_SPLITS = re.compile(r"(data|dataset|train(val)?test)?split|partition")
_MAYBE_OF_SPLITS = re.compile(r".*(set|split)|usage|phase|stage")
HELD_OUT = re.compile(r"h[oe]ldout|eval(uation)?")
_MOST_VALUES = 8
_ABBREVIATIONS: dict[str, Split] = {
    **dict.fromkeys(("tr", "tra", "trn"), "train"),
    **dict.fromkeys(("va", "vl", "vld"), "valid"),
    **dict.fromkeys(("te", "tes", "ts", "tst"), "test"),
}


def is_flag(name: str) -> bool:
    """Tell whether a column's name is a yes/no flag for a split, such as `is_valid`."""
    return bool((flag := _FLAG.fullmatch(columns.plain(name))) and flag[1])


def split_columns(
    header: Iterable[str], cells: Callable[[str], Sequence[str]], label: str | None
) -> list[str]:
    """Find the columns of a table that say whether a row is for training, validation or test."""
    names = [name for name in header if name]
    labels = columns.matching(names, [label] if label else columns.LABEL + columns.OTHER_LABEL)
    held = {name: set(cells(name)) for name in names if name not in labels}
    few = {name: values for name, values in held.items() if 1 < len(values) <= _MOST_VALUES}
    # Among other 0/1 columns, or for want of labels, one called `train` is a class.
    marks = [columns.plain(name) for name, values in few.items() if _is_yes_no(values)]
    bare_flags = marks if labels and all(map(_FLAG.fullmatch, marks)) else []

    def gives_splits(name: str) -> bool:
        plain, named = columns.plain(name), set(map(_split_of, few[name]))
        # Among other values, `tr` and `te` may as well be languages.
        if None in named and not _MAYBE_OF_SPLITS.fullmatch(plain):
            named = {_split_of(cell) for cell in few[name] if cell.lower() not in _ABBREVIATIONS}
        named -= {None}
        if is_flag(name) or len(named) > 1:
            return True
        if all(map(is_number, few[name])) and _OF_SPLITS.fullmatch(plain):
            return True
        if plain in bare_flags:
            return plain != "valid"  # which may as well mean "sound"
        held_out = named - {"train"} or any(map(HELD_OUT.fullmatch, map(columns.plain, few[name])))
        return bool(labels and held_out and _MAYBE_OF_SPLITS.fullmatch(plain))

    return list(filter(gives_splits, few))


def _is_yes_no(values: set[str]) -> bool:
    return all(value.lower().removesuffix(".0") in YES_NO for value in values)


def _split_of(cell: str) -> Split | None:
    """Return the split that a cell such as `PublicTest` or `tst` names. Sentences name none."""
    if cell.lower() in _ABBREVIATIONS:
        return _ABBREVIATIONS[cell.lower()]
    return split_in(cell) if len(words(cell)) <= 2 and "." not in cell else None


def splits_by_columns(
    names: Sequence[str], cells: Callable[[str], Sequence[str]], fault: Fault
) -> list[Split]:
    """Read each row's split from the columns that `split_columns` found."""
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
    """Parse a split column into each row's split, and whether the cell names it explicitly."""
    meanings: dict[str, tuple[Split, bool]] = {}
    flag = _FLAG.fullmatch(columns.plain(name))
    if flag and not flag[1] and not _is_yes_no(set(cells)):  # `train_set` may name splits too
        flag = None
    for cell in dict.fromkeys(cells):
        if flag and (yes := YES_NO.get(cell.lower().removesuffix(".0"))) is not None:
            flagged = split_called(flag[2]) or "train"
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
    """Return each file's split if the files lie in folders such as train/ and test/, else None."""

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
