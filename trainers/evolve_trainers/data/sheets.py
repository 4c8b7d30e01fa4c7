"""A CSV that lists image files."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from evolve.errors import UsageError
from evolve.files.tables import Table, read_table
from evolve.settings.data import DataSettings
from evolve_trainers.data import columns
from evolve_trainers.data.images import Split
from evolve_trainers.data.labelled import SplitTable
from evolve_trainers.data.locating import Locator
from evolve_trainers.data.tree import is_image

_TRIED_ROWS = 50


@dataclass(frozen=True)
class Sheet(SplitTable):
    """A table, and the column of it that names images."""

    column: str
    locator: Locator

    @classmethod
    def open(cls, path: Path, split: Split | None, options: DataSettings) -> Sheet:
        """The column is the first whose cells are found on disk, trying the usual names first."""
        table, locator = read_table(path), Locator(path.absolute().parent)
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
        """A row's file, or the place from which it is missing."""
        return self._find(row) or self.locator.nowhere(self.cell(row, self.column))

    def _find(self, row: int) -> str | None:
        cell = self.cell(row, self.column)
        try:
            return self.locator.find(cell, self.splits[row])
        except UsageError as error:
            raise self.table.fault(row, str(error)) from None
