"""Reading the splits, labels, folds and groups of a table, whether it lists images or texts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from evolve.errors import UsageError
from evolve.files.numbers import is_missing, is_number
from evolve.files.tables import Table
from evolve_trainers.data import columns
from evolve_trainers.data.images import Source
from evolve_trainers.data.labels import as_labels, number_texts, whole_number
from evolve_trainers.data.splits import split_columns, splits_by_columns
from evolve_trainers.data.tree import Split

_NO_VALUE = re.compile(r"nan|null|#n/a|#name\?|#[a-z/0]+!", re.IGNORECASE)


@dataclass(frozen=True)
class SplitTable:
    """A table together with the split of each row, and the columns that give those splits."""

    table: Table
    splits: Sequence[Split | None]
    split_columns: list[str]

    @staticmethod
    def of(table: Table, default: Split | None, label: str | None) -> SplitTable:
        names = columns.matching(table.header, columns.SPLIT)[:1]
        # A table that is named for validation or testing may well note where its rows once were.
        if not names and default == "train":
            names = split_columns(table.header, table.column, label)
        given = splits_by_columns(names, table.column, table.fault)
        return SplitTable(table, given or [default] * len(table.rows), names)

    @property
    def header(self) -> list[str]:
        """The names of the columns that do not give the split."""
        return [name for name in self.table.header if name not in self.split_columns]

    def cell(self, row: int, column: str) -> str:
        """Return a cell, or refuse it if it is empty."""
        if cell := self.table.rows[row][self.table.header.index(column)]:
            return cell
        raise self.table.fault(row, f"{column} is empty. Fill it in, or remove the row.")

    def rows(self, label_columns: list[str], test: bool) -> list[int]:
        """Return the labelled test rows if `test`, or else the training and validation rows."""
        rows = [row for row, split in enumerate(self.splits) if (split == "test") == test]
        cells = (column[row] for column in map(self.table.column, label_columns) for row in rows)
        unlabelled = test and all(is_missing(cell) or whole_number(cell) == "-1" for cell in cells)
        return [] if unlabelled else rows


def check_categories(
    table: Table, rows: Sequence[int], name: str, cells: Sequence[str], fractions: bool
) -> None:
    """Refuse the cells of a label, fold or group column that stand for a missing value.

    Without `fractions`, numbers that are not whole are refused too.
    """
    distinct = set(cells)
    numbers = set(filter(is_number, distinct))
    odd = {cell for cell in distinct if _NO_VALUE.fullmatch(cell)}
    if numbers and all(map(is_missing, distinct - numbers - odd)):  # among words, NA may be a class
        allowed = r"-?\d+([.,]\d+)?" if fractions else r"-?\d+"
        odd = {cell for cell in distinct if not re.fullmatch(allowed, cell)}
    for row, cell in zip(rows, cells, strict=True):
        if cell in odd:
            raise table.fault(row, f"{name} is {cell!r}. Write a whole number or a name.")


class Entry(NamedTuple):
    """One row of a table: its example, label, split, fold and group."""

    example: Any
    label: Any
    split: Split | None
    fold: str | None
    group: str | None


def entries_of(
    examples: Iterable[Any],
    labels: Iterable[Any],
    splits: Sequence[Split | None],
    header: Iterable[str],
    cells: Callable[[str], Sequence[str]],
) -> list[Entry]:
    """Combine each row's example, label and split with its fold and group into an Entry.

    `cells` gives the rows' values in a fold or group column.
    """
    folds, groups = (
        cells(names[0]) if names and "test" not in splits else repeat(None)
        for names in (columns.matching(header, usual) for usual in (columns.FOLD, columns.GROUP))
    )
    return list(map(Entry, examples, labels, splits, folds, groups))


def source_of(
    name: str, images: Any, entries: list[Entry], where: str, class_names: list[str] | None = None
) -> Source:
    """Build a Source from a table's entries, by numbering their labels, folds and groups.

    A negative fold never validates.
    """
    _, written, splits, folds, groups = zip(*entries, strict=True)
    (labels,), classes = as_labels([written], class_names, where)
    valid = np.array(splits) == "valid" if "valid" in splits else None
    fold_numbers = group_numbers = None
    if None not in folds:
        names, fold_numbers = number_texts(folds)
        negative = sum(bool(re.fullmatch(r"-\d+", name)) for name in names)
        fold_numbers = np.maximum(fold_numbers - negative, -1)
    if None not in groups:
        names, group_numbers = number_texts(groups)
        if fold_numbers is not None:
            pairs = np.unique(np.stack([group_numbers, fold_numbers]), axis=1)[0]
            for group in pairs[1:][np.diff(pairs) == 0]:
                raise UsageError(
                    f"The group {names[group]!r} of {where} is in more than one fold. Keep each "
                    "group in one fold, or remove one of the two columns."
                )
    return Source(name, images, labels, classes, valid, fold_numbers, group_numbers)
