"""Reading labels, folds and groups from CSV files that lie beside the images."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evolve.errors import UsageError
from evolve.files.numbers import is_missing, is_number
from evolve.settings.data import DataSettings
from evolve_trainers.data import columns
from evolve_trainers.data.images import Source, Split
from evolve_trainers.data.labels import as_labels
from evolve_trainers.data.pictures import Files
from evolve_trainers.data.sheets import Sheet
from evolve_trainers.data.tree import is_sheet, listing, split_called, split_in, words

_log = logging.getLogger("evolve")
_METADATA = "metadata.csv"  # Hugging Face's image folders have one in each split's folder
_ZERO_DECIMALS = re.compile(r"(-?\d+)[.,]0{1,2}")
_EXPONENT = re.compile(r"\d(\.\d+)?E\+\d\d", re.IGNORECASE)
_NO_VALUE = re.compile(r"nan|null|#n/a|#name\?|#[a-z/0]+!", re.IGNORECASE)
_YES_NO = {"0": False, "1": True, "false": False, "true": True}


class _Entry(NamedTuple):
    path: str
    label: str
    valid: bool
    fold: str | None
    group: str | None


def find_sheet(folder: Path, options: DataSettings) -> Path | None:
    """The table that labels the training images under a folder, if one does."""
    paths = [path for path in _sheets_in(folder) if "submission" not in path.name.lower()]
    of_training = [path for path in paths if _split_of(path) == "train"]
    fitting, faults = [], {}
    for path in of_training or [path for path in paths if _split_of(path) is None]:
        try:
            _label_columns(Sheet.open(path, "train", options.image_column), options)
            fitting.append(path)
        except UsageError as error:
            faults[path] = error
    if len(fitting) > 1:
        raise UsageError(
            f"Both {fitting[0]} and {fitting[1]} label images. Give one of them as --dataset."
        )
    if fitting:
        return fitting[0]
    for path, fault in faults.items():
        if path.name != _METADATA and (of_training or "label" in path.name.lower()):
            raise fault
        _log.warning("Taking labels from the folders' names, and not from %s. %s", path, fault)
    return None


def read_sheets(path: Path, name: str, options: DataSettings, test: bool) -> Source | None:
    """Read a table of training images, with the tables of other splits that are named like it."""
    sheets = [Sheet.open(path, "train", options.image_column)]
    label_columns = _label_columns(sheets[0], options)
    split: Split = "test" if test else "valid"
    for other in _companions(path, split)[:1]:
        sheets.append(Sheet.open(other, split, options.image_column))
        if not set(label_columns) <= set(sheets[1].table.header):
            if test:
                return None
            raise UsageError(f"{other} lacks the column {label_columns[0]!r} that {path} has.")
    entries = [entry for sheet in sheets for entry in _entries(sheet, label_columns, test)]
    if not entries:
        if test:
            return None
        raise UsageError(f"{path} lists only test images. Give the table of training images.")
    paths, texts, valid, folds, groups = zip(*entries, strict=True)
    (labels,), classes = as_labels([texts], None, str(path))
    return Source(
        *(name, Files(paths), labels, classes, np.array(valid) if any(valid) else None),
        *columns.folds_and_groups(
            None if None in folds else folds, None if None in groups else groups, str(path)
        ),
    )


def _sheets_in(folder: Path) -> list[Path]:
    folders, names = listing(folder)
    inner = [path for one in folders if (path := one / _METADATA).is_file()]
    return [folder / name for name in names if is_sheet(name)] + inner


def _title(path: Path) -> str:
    return path.parent.name if path.name == _METADATA else path.name


def _split_of(path: Path) -> Split | None:
    return split_called(_title(path)) if path.name == _METADATA else split_in(path.name)


def _companions(path: Path, split: Split) -> list[Path]:
    """What `val_labels.csv` is to `train_labels.csv`."""

    def rest(other: Path) -> list[str]:
        return [word.lower() for word in words(_title(other)) if not split_called(word)]

    if _split_of(path) != "train" and split == "valid":  # it may list those images itself
        return []
    folder = path.parent.parent if path.name == _METADATA and _split_of(path) else path.parent
    others = [other for other in _sheets_in(folder) if other != path and _split_of(other) == split]
    return [other for other in others if rest(other) == rest(path)]


def _label_columns(sheet: Sheet, options: DataSettings) -> list[str]:
    """One column of labels, or a one-hot column for each class."""
    table, chosen = sheet.table, options.label_column
    if name := columns.label_column(table.header, sheet.column, chosen):
        return [name]
    spare = columns.spare_columns(table.header, sheet.column)
    cells = {_number(cell).lower() for name in spare for cell in set(table.column(name))}
    if chosen is None and spare and cells <= {"", *_YES_NO}:
        return spare
    raise columns.no_column("label", table.header, chosen, str(table.path))


def _number(cell: str) -> str:
    """Data frames write 3 as 3.0, and numpy as 3.0e+00."""
    if _EXPONENT.fullmatch(cell):
        cell = repr(float(cell))
    match = _ZERO_DECIMALS.fullmatch(cell)
    return match[1] if match else cell


def _entries(sheet: Sheet, label_columns: list[str], test: bool) -> Iterator[_Entry]:
    table = sheet.table
    rows = [row for row, split in enumerate(sheet.splits) if (split == "test") == test]
    if test:
        cells = {
            _number(column[row]) for column in map(table.column, label_columns) for row in rows
        }
        if all(is_missing(cell) or cell == "-1" for cell in cells):
            return
    if len(label_columns) > 1:
        labels = [_hot(sheet, label_columns, row) for row in rows]
    else:
        labels = _categories(sheet, label_columns[0], rows)

    def steering(usual: tuple[str, ...]) -> Sequence[str | None]:
        names = [] if test else columns.matching(table.header, usual)
        return _categories(sheet, names[0], rows) if names else [None] * len(rows)

    seen: dict[str, tuple[int, _Entry]] = {}
    facts = zip(rows, labels, steering(columns.FOLD), steering(columns.GROUP), strict=True)
    for row, label, fold, group in facts:
        entry = _Entry(sheet.path(row), label, sheet.splits[row] == "valid", fold, group)
        first_row, first = seen.setdefault(entry.path, (row, entry))
        if first != entry:
            raise table.fault(
                row,
                f"{sheet.cell(row, sheet.column)} is also on line {table.lines[first_row]}, with "
                "another label, split, fold or group. Keep one row for each image.",
            )
        if first_row == row:  # a repeated row could end up on both sides of the cut
            yield entry


def _categories(sheet: Sheet, name: str, rows: list[int]) -> list[str]:
    """A column's labels, folds or groups."""
    cells = [_number(sheet.cell(row, name)) for row in rows]
    distinct = set(cells)
    numbers = set(filter(is_number, distinct))
    odd = {cell for cell in distinct if _NO_VALUE.fullmatch(cell)}
    if numbers and all(map(is_missing, distinct - numbers - odd)):  # among words, NA may be a class
        odd = {cell for cell in distinct if not re.fullmatch(r"-?\d+", cell)}
    for row, cell in zip(rows, cells, strict=True):
        if cell in odd:
            raise sheet.table.fault(row, f"{name} is {cell!r}. Write a whole number or a name.")
    return cells


def _hot(sheet: Sheet, names: list[str], row: int) -> str:
    cells = dict(zip(sheet.table.header, sheet.table.rows[row], strict=True))
    hot = [name for name in names if _YES_NO.get(_number(cells[name]).lower())]
    if len(hot) != 1:
        raise sheet.table.fault(
            row, f"{len(hot)} class columns are 1. Give exactly one class for each image."
        )
    return hot[0]
