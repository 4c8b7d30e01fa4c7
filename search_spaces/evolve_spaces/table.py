"""A benchmark table as a space: a trial looks its row up, and trains nothing."""

from __future__ import annotations

import itertools
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evolve.core.genes import Categorical, Genome, Ordered
from evolve.core.job import Context, Job
from evolve.core.objectives import Objective
from evolve.core.space import Space
from evolve.errors import UsageError
from evolve.files.numbers import is_missing, is_number, read_numbers
from evolve.files.tables import Table, read_table

if TYPE_CHECKING:
    from numpy.random import Generator

    from evolve.settings import Settings

_log = logging.getLogger("evolve")

COSTS = ("flops", "params")
"""The columns that a search may read before a trial, as it would a network's cost."""

_NO_VALUE = re.compile(r"|#[A-Z/0]+[!?]|#N/A")  # empty, or a spreadsheet's error
_TOTALS = ("total", "totals", "grand total")


class TableSpace(Space):
    """The space `table:FILE`, whose `x_*` columns are genes and other numeric columns metrics."""

    settings: Settings
    trainer = "evolve_spaces.table:train"
    executor = "inline"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        file = settings.space.partition(":")[2]
        if not file:
            raise UsageError("The table space needs a file. Write --space table:FILE.")
        table = read_table(Path(file), encoding=settings.data.encoding)

        self._names = [name for name in table.header if name.lower().startswith("x_")]
        if not self._names:
            raise UsageError(
                f"{file} has no genes: none of its columns ({', '.join(table.header[:20])}) starts "
                "with x_. Rename those that describe a configuration, such as lr to x_lr."
            )
        columns = [_gene_values(table, name) for name in self._names]
        self.genes = tuple(map(_declare, self._names, columns))
        self._combinations: list[tuple[Any, ...]] = list(zip(*columns, strict=True))
        self._rows = _index(table, self._combinations)

        self._columns = {
            name.lower() if name.lower() in COSTS else name: read_numbers(table, name)
            for name in table.header
            if name and name not in self._names and _holds_numbers(table.column(name))
        }
        self.metrics = tuple(self._columns)
        self._costs = {
            name: self._columns[name]
            for name in COSTS
            if name in self._columns and all(map(math.isfinite, self._columns[name]))
        }
        for name in sorted(settings.limits().keys() - self._costs.keys()):
            raise UsageError(
                f"A limit on {name} needs a column {name!r} with a number in every row, which "
                f"{file} lacks. Add it, or drop --max-{name}."
            )
        self.objectives = settings.objectives or _default_objectives(file, self.metrics)

    def _combination(self, genome: Genome) -> tuple[Any, ...]:
        return tuple(map(genome.get, self._names))

    def _genome(self, combination: tuple[Any, ...]) -> Genome:
        return dict(zip(self._names, combination, strict=True))

    def _row_of(self, genome: Genome) -> int:
        if (row := self._rows.get(self._combination(genome))) is None:
            raise UsageError(
                f"{self.settings.space} has no row for {genome}. If the file has changed since "
                "the run began, put the original back or start a new run."
            )
        return row

    def valid(self, genome: Genome) -> bool:
        return self._combination(genome) in self._rows

    def cost(self, genome: Genome) -> Mapping[str, float]:
        row = self._row_of(genome)
        return {name: column[row] for name, column in self._costs.items()}

    def row(self, genome: Genome) -> dict[str, float]:
        """Look up the genome's metrics, leaving out those that are missing or not finite."""
        row = self._row_of(genome)
        cells = {name: column[row] for name, column in self._columns.items()}
        return {name: value for name, value in cells.items() if math.isfinite(value)}

    def contradicts(self, genome: Genome, metrics: Mapping[str, float]) -> bool:
        return any(metrics.get(name, value) != value for name, value in self.row(genome).items())

    def sample(self, rng: Generator) -> Genome:
        return self._genome(self._combinations[rng.integers(len(self._combinations))])

    def size(self) -> float:
        return len(self._combinations)

    def genomes(self) -> Iterator[Genome]:
        return map(self._genome, self._combinations)


def train(job: Job, context: Context) -> Mapping[str, float]:
    """Run a trial by returning the metrics in the table's row for the job's genome."""
    space = context.workload.space
    if not isinstance(space, TableSpace):
        raise UsageError("The table's trainer needs a table. Write --space table:FILE.")
    return space.row(job.genome)


def _gene_values(table: Table, name: str) -> Sequence[Any]:
    """Read a gene's column as integers if all are whole, else as floats, else as text."""
    cells = table.column(name)
    for cell in filter(_NO_VALUE.fullmatch, dict.fromkeys(cells)):
        raise table.fault(
            cells.index(cell),
            f"the gene {name!r} is {repr(cell) if cell else 'empty'}. Give it a value, such as "
            "none, or delete the row.",
        )
    if cells[-1].lower().rstrip(":") in _TOTALS and cells.count(cells[-1]) == 1:
        raise table.fault(len(cells) - 1, f"{cells[-1]!r} marks a row of totals. Delete the row.")
    words = [cell for cell in dict.fromkeys(cells) if not is_number(cell) or "inf" in cell.lower()]
    if words:
        if len(set(cells)) > 2 * len(words):  # `auto` among numbers is fine, and a typo is not
            message = f"{words[0]!r} is no number, so the values of {name!r} have no order."
            _log.warning("%s", table.fault(cells.index(words[0]), message))
        return cells
    numbers = read_numbers(table, name)
    return list(map(int, numbers)) if all(map(float.is_integer, set(numbers))) else numbers


def _declare(name: str, column: Sequence[Any]) -> Categorical:
    kind = Categorical if isinstance(column[0], str) else Ordered
    return kind(name, sorted(set(column)))


def _index(table: Table, combinations: Sequence[tuple[Any, ...]]) -> dict[tuple[Any, ...], int]:
    rows: dict[tuple[Any, ...], int] = {}
    for row, combination in enumerate(combinations):
        if (first := rows.setdefault(combination, row)) != row:
            raise table.fault(
                row,
                f"the genes {combination} are those of line {table.lines[first]}. Keep one row "
                "for each combination, such as the mean over seeds.",
            )
    return rows


def _holds_numbers(cells: Sequence[str]) -> bool:
    """Say whether at least half of a column's first cells are numbers, which makes it a metric.

    A typo in a metric is then an error, while a column of names or notes is ignored.
    """
    first = list(itertools.islice(itertools.filterfalse(is_missing, cells), 100))
    return 2 * sum(map(is_number, first)) >= max(len(first), 1)


def _default_objectives(file: str, metrics: Sequence[str]) -> tuple[str, ...]:
    """Choose the first score column, preferring a validation score, and the first cost column."""
    scores = sorted(filter(_is_score, metrics), key=lambda name: not name.lower().startswith("val"))
    if not scores:
        raise UsageError(
            f"Cannot tell which column of {file} to optimise. Write --objectives NAME:min or "
            f"NAME:max. Its columns of numbers are: {', '.join(metrics) or 'none'}."
        )
    return (scores[0], *[name for name in COSTS if name in metrics][:1])


def _is_score(name: str) -> bool:
    if re.search("flops|params|latency|seconds|cost", name.lower()):
        return False
    try:
        Objective.parse(name)
    except UsageError:
        return False
    return True
