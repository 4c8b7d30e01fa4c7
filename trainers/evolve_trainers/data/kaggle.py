"""Reading labels, folds and groups from CSV files that lie beside the images."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data import columns
from evolve_trainers.data.images import Source
from evolve_trainers.data.labelled import Entry, check_categories, entries_of, source_of
from evolve_trainers.data.labels import whole_number
from evolve_trainers.data.pictures import Files
from evolve_trainers.data.sheets import Sheet
from evolve_trainers.data.splits import YES_NO, splits_by_folders
from evolve_trainers.data.tree import (
    Split,
    filled,
    is_sheet,
    listing,
    split_called,
    split_in,
    words,
)

_log = logging.getLogger("evolve")
_METADATA = "metadata.csv"  # Hugging Face's image folders have one in each split's folder


def find_sheet(folder: Path, options: DataSettings) -> Path | None:
    """Find the table that labels the training images under a folder, if one does."""
    faults = {}
    for paths in (_sheets_in(folder), _sheets_in_splits(folder)):
        of_training = [path for path in paths if _split_of(path, folder) == "train"]
        fitting = []
        for path in of_training or [path for path in paths if _split_of(path, folder) is None]:
            try:
                _label_columns(Sheet.open(path, "train", options), options)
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
        if path.name != _METADATA and (_split_of(path, folder) or "label" in path.name.lower()):
            raise fault
        _log.warning("Taking labels from the folders' names, and not from %s. %s", path, fault)
    return None


def read_listed(
    folder: Path, split: Split, options: DataSettings
) -> tuple[list[str], list[str]] | None:
    """Read the files and labels of a split without class folders from a table in or beside it."""
    inside = [folder / n for n in listing(folder)[1] if is_sheet(n) or n.lower().endswith(".txt")]
    beside = [path for path in _sheets_in(folder.parent) if split_in(path.name) == split]
    for path in (path for path in inside + beside if "submission" not in path.name.lower()):
        try:
            sheet = Sheet.open(path, split, options)
            # Without a header, the label follows the file, and boxes or the like may follow it.
            is_bare = sheet.header[:2] == [sheet.column, "column 2"] and not options.label_column
            names = ["column 2"] if is_bare else _label_columns(sheet, options)
        except UsageError:  # a README, say
            continue
        if entries := _entries(sheet, names, split == "test"):
            return [entry.example for entry in entries], [entry.label for entry in entries]
    return None


def read_sheets(
    path: Path, root: Path, name: str, options: DataSettings, test: bool
) -> Source | None:
    """Read a split's images and labels from a CSV, and from sibling CSVs such as `val.csv`."""
    sheet = Sheet.open(path, "train", options)
    label_columns = _label_columns(sheet, options)
    if not sheet.split_columns:
        sheet = _split_by_folders(sheet, root, options)
    entries = _entries(sheet, label_columns, test)
    split: Split = "test" if test else "valid"
    for other in _companions(path, root, split)[:1]:
        sheet = Sheet.open(other, split, options)
        # A split may lack some classes' columns, or have one that training lacks.
        own = _one_hot(sheet) if len(label_columns) > 1 else label_columns
        if not set(own) & set(label_columns) & set(sheet.header):
            if test:
                return None
            raise UsageError(f"{other} lacks the column {label_columns[0]!r} that {path} has.")
        entries += _entries(sheet, own, test, hot=len(label_columns) > 1)
    if not entries:
        if test:
            return None
        raise UsageError(f"{path} lists only test images. Give the table of training images.")
    return source_of(name, Files([entry.example for entry in entries]), entries, str(path))


def _split_by_folders(sheet: Sheet, root: Path, options: DataSettings) -> Sheet:
    """Give a sheet the splits of its files' folders, unless its name contradicts them."""
    path, paths = sheet.table.path, [sheet.path(row) for row in range(len(sheet.splits))]
    if _split_of(path, root) is None:
        splits = splits_by_folders(paths, path.parent, sheet.table.fault)
        return replace(sheet, splits=splits) if splits else sheet
    splits = None
    with suppress(UsageError):
        splits = splits_by_folders(paths, path.parent, sheet.table.fault)
    if splits and "test" in splits and options.reader > 1:
        row = splits.index("test")
        raise sheet.table.fault(
            row,
            f"{paths[row]} is in a test folder, but the table is named for training. Add a column "
            "called split, with train, val or test for each image.",
        )
    return sheet


def _sheets_in(folder: Path) -> list[Path]:
    folders, names = listing(folder)
    inner = [path for one in folders if (path := one / _METADATA).is_file()]
    return [folder / name for name in names if _may_label(name)] + inner


def _sheets_in_splits(folder: Path) -> list[Path]:
    """Find tables such as Roboflow's `train/_classes.csv`, in splits without class folders."""
    splits = [one for one in listing(folder)[0] if split_in(one.name)]
    sheets = [one / name for one in splits for name in listing(one)[1] if _may_label(name)]
    return [path for path in sheets if path.name != _METADATA and len(filled(path.parent)) < 2]


def _may_label(name: str) -> bool:
    return is_sheet(name) and "submission" not in name.lower()


def _title(path: Path, root: Path) -> str:
    if path.name == _METADATA:
        return path.parent.name
    return path.name if path.parent == root else f"{path.parent.name}/{path.name}"


def _split_of(path: Path, root: Path) -> Split | None:
    return (split_called if path.name == _METADATA else split_in)(_title(path, root))


def _companions(path: Path, root: Path, split: Split) -> list[Path]:
    """Find another split's tables, such as `val_labels.csv` for `train_labels.csv`."""

    def rest(other: Path) -> list[str]:
        return [word.lower() for word in words(_title(other, root)) if not split_called(word)]

    if _split_of(path, root) != "train" and split == "valid":  # it may list those images itself
        return []
    if path.name == _METADATA:
        others = _sheets_in(path.parent.parent if _split_of(path, root) else path.parent)
    else:
        others = _sheets_in(root) if path.parent == root else _sheets_in_splits(root)
    return [o for o in others if o != path and (_split_of(o, root), rest(o)) == (split, rest(path))]


def _label_columns(sheet: Sheet, options: DataSettings) -> list[str]:
    """Find the one column of labels, or a one-hot column for each class."""
    chosen = options.label_column
    hot = [] if chosen else _one_hot(sheet)
    if name := columns.label_column(sheet.header, sheet.column, chosen):
        # A class may be called Y or target.
        rows = zip(*map(sheet.table.column, hot), strict=True)
        if len(hot) < 3 or any(sum(map(_is_yes, row)) != 1 for row in rows):
            return [name]
    if hot:
        return hot
    raise columns.no_column("label", sheet.header, chosen, str(sheet.table.path))


def _one_hot(sheet: Sheet) -> list[str]:
    """Return the spare columns if they hold nothing but 0 and 1."""
    spare = columns.spare_columns(sheet.header, sheet.column)
    cells = (cell for name in spare for cell in set(sheet.table.column(name)))
    return spare if all(whole_number(cell).lower() in ("", *YES_NO) for cell in cells) else []


def _is_yes(cell: str) -> bool:
    return YES_NO.get(whole_number(cell).lower(), False)


def _entries(sheet: Sheet, label_columns: list[str], test: bool, hot: bool = False) -> list[Entry]:
    """Return one entry for each image, and refuse repeated rows that disagree."""
    table, rows = sheet.table, sheet.rows(label_columns, test)
    if hot or len(label_columns) > 1:
        labels = [_hot(sheet, label_columns, row) for row in rows]
    else:
        labels = _categories(sheet, rows, label_columns[0])
    splits, cells = [sheet.splits[row] for row in rows], partial(_categories, sheet, rows)
    entries = entries_of(map(sheet.path, rows), labels, splits, table.header, cells)
    seen: dict[str, tuple[int, Entry]] = {}
    for row, entry in zip(rows, entries, strict=True):
        first_row, first = seen.setdefault(entry.example, (row, entry))
        if first != entry:
            raise table.fault(
                row,
                f"{sheet.cell(row, sheet.column)} is also on line {table.lines[first_row]}, with "
                "another label, split, fold or group. Keep one row for each image.",
            )
    return [entry for _, entry in seen.values()]


def _categories(sheet: Sheet, rows: list[int], name: str) -> list[str]:
    """Read a column of labels, folds or groups, refusing missing values and fractions."""
    cells = [whole_number(sheet.cell(row, name)) for row in rows]
    check_categories(sheet.table, rows, name, cells, fractions=False)
    return cells


def _hot(sheet: Sheet, names: list[str], row: int) -> str:
    cells = dict(zip(sheet.table.header, sheet.table.rows[row], strict=True))
    hot = [name for name in names if _is_yes(cells[name])]
    if len(hot) != 1:
        raise sheet.table.fault(
            row, f"{len(hot)} class columns are 1. Give exactly one class for each image."
        )
    return hot[0]
