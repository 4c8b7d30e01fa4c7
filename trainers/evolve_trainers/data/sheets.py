"""A CSV that lists image files, and the file that each of its cells stands for."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evolve.errors import UsageError
from evolve.files.tables import Table, read_table
from evolve.settings.data import DataSettings
from evolve_trainers.data import columns
from evolve_trainers.data.labelled import SplitTable
from evolve_trainers.data.tree import Split, images_under, is_image, split_in

_TRIED_ROWS = 50
_Parts = tuple[str, ...]


@dataclass(frozen=True)
class Sheet(SplitTable):
    """A table that lists image files, with the column that names them and a way to find them."""

    column: str
    locator: Locator

    @classmethod
    def open(cls, path: Path, split: Split | None, options: DataSettings) -> Sheet:
        """Read a table, and find the column whose cells name image files on disk."""
        table, locator = (
            read_table(path, encoding=options.encoding),
            Locator(path.absolute().parent),
        )
        if any(map(is_image, table.header)):  # it has no header
            header = [f"column {place}" for place, _ in enumerate(table.header, 1)]
            table = Table(path, header, [table.header, *table.rows], [1, *table.lines])
        parted = SplitTable.of(table, split, options.label_column)
        chosen = options.image_column
        heads = dict(zip(table.header, zip(*table.rows[:_TRIED_ROWS], strict=True), strict=True))
        usual = columns.matching(table.header, [chosen] if chosen else columns.IMAGE)
        labels = columns.matching(table.header, (*columns.LABEL, *columns.OTHER_LABEL))
        others = [
            name
            for name, cells in heads.items()
            if name and not chosen and name not in usual + labels and len(set(cells)) == len(cells)
        ]
        # File names come before numbers, which may only happen to match some files.
        for name in sorted(usual + others, key=lambda name: not any(map(is_image, heads[name]))):
            sheet = cls(table, parted.splits, parted.split_columns, name, locator)
            if any(cell and sheet._find(row) for row, cell in enumerate(heads[name])):
                return sheet
        for name in usual + [name for name in heads if not chosen and is_image(heads[name][0])]:
            raise UsageError(
                f"Cannot find the images that {path} lists, such as {heads[name][0]!r}. Put the "
                "table in a folder above the images, or write their full paths into it."
            )
        raise columns.no_column("image", table.header, chosen, str(path))

    def path(self, row: int) -> str:
        """Return the path of a row's file, or the path at which it is missing."""
        return self._find(row) or self.locator.missing_path(self.cell(row, self.column))

    def _find(self, row: int) -> str | None:
        cell = self.cell(row, self.column)
        try:
            return self.locator.find(cell, self.splits[row])
        except UsageError as error:
            raise self.table.fault(row, str(error)) from None


def _parts(path: str) -> _Parts:
    """Split a path into steps, without case, suffix or leading zeros, which tools change."""
    steps = re.split(r"[/\\]+", unicodedata.normalize("NFC", path).casefold())
    stem = steps[-1].rpartition(".")[0] if is_image(steps[-1]) else steps[-1]
    if number := re.fullmatch(r"0*(\d+)(\.0+)?", stem):
        stem = number[1]
    return *(step for step in steps[:-1] if step not in ("", ".")), stem


class Locator:
    """Finds the file for a cell: a path, the end of one, an id, or another machine's path."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found: dict[tuple[str, Split | None], str | None] = {}

    @cached_property
    def _index(self) -> dict[str, list[tuple[_Parts, str]]]:
        index = defaultdict(list)
        start = len(os.path.join(self._folder, ""))
        for path in images_under(self._folder):
            parts = _parts(path[start:])
            index[parts[-1]].append((parts, path))
        return index

    def find(self, cell: str, split: Split | None) -> str | None:
        """Find a cell's file. If several folders have one of that name, take the split's own."""
        if (cell, split) not in self._found:
            self._found[cell, split] = self._search(cell, split)
        return self._found[cell, split]

    def _search(self, cell: str, split: Split | None) -> str | None:
        written = cell.replace("\\", "/")
        bases = (self._folder, self._folder.parent) if "/" in written else (self._folder,)
        for base in bases:
            if os.path.isfile(path := os.path.join(base, written)):
                return path
        wanted, ranked = _parts(cell), defaultdict(list)
        for parts, path in self._index.get(wanted[-1], ()):
            shared = min(len(parts), len(wanted))
            unsaid = {split_in(step) for step in parts[:-shared]}
            # An image that is missing from training is never made up from the test split.
            is_test = "test" in unsaid and split in ("train", "valid")
            if parts[-shared:] == wanted[-shared:] and not is_test:
                exact = os.path.basename(written) in (Path(path).name, Path(path).stem)
                ranked[shared, split in unsaid, exact].append(path)
        best = ranked[max(ranked)] if ranked else [None]
        if len(best) > 1:
            raise UsageError(
                f"{cell!r} could be {best[0]} or {best[1]}. Write the folder into the cell too."
            )
        return best[0]

    def missing_path(self, cell: str) -> str:
        """Return the path by which a message names a file that was not found."""
        return os.path.join(self._folder, cell)
