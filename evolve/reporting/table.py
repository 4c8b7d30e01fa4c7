"""Formats trials as an aligned table for the terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from evolve.core.objectives import Objective
from evolve.core.trial import REMEASURE, Trial
from evolve.reporting import text
from evolve.reporting.rows import Row

_MAX_GENE_COLUMNS = 8
_GENE_WIDTH = 30


class Column(NamedTuple):
    title: str
    cells: Sequence[str]
    left: bool = False


def render(columns: Sequence[Column], bold: Container[int] = ()) -> Text:
    """Format columns as an aligned text table, with the rows whose index is in `bold` in bold.

    Rich's own Table would take seconds over a thousand rows, and read users' text as markup.
    """
    padded, encoding = [], getattr(sys.stdout, "encoding", None) or "utf-8"
    for column in columns:
        cells = [text.one_line(cell) for cell in (column.title, *column.cells)]
        # What the output cannot hold is spelled out now, so that it is measured as it is printed.
        cells = [cell.encode(encoding, "backslashreplace").decode(encoding) for cell in cells]
        width = max(map(cell_len, cells))
        spaces = [" " * (width - cell_len(cell)) for cell in cells]
        padded.append([c + s if column.left else s + c for c, s in zip(cells, spaces, strict=True)])
    table = Text(no_wrap=True, overflow="ellipsis")
    for number, row in enumerate(zip(*padded, strict=True), start=-1):
        style = "dim" if number < 0 else "bold" if number in bold else None
        table.append("  ".join(row).rstrip() + "\n", style)
    table.rstrip()
    return table


def trial_table(
    trials: Sequence[Trial],
    objectives: Sequence[Objective],
    front: Container[int] = (),
    rows: Sequence[Row] = (),
) -> Text:
    """Make a table with a row per trial, starring those in `front` and omitting empty columns.

    The run's leaderboard, as `rows` by id, adds standard errors, confirmed scores and
    interruptions.
    """
    columns = []

    def add(title: str, cell: Callable[[Trial], object], left: bool = False) -> None:
        cells = [str(cell(trial)) for trial in trials]
        if any(cells):
            columns.append(Column(title, cells, left))

    add("", lambda trial: "*" * (trial.id in front))
    add("id", lambda trial: trial.id)
    if any(trial.state != "complete" for trial in trials):
        add("state", lambda trial: _state(trial, rows), left=True)
    add("origin", origin, left=True)
    for name in dict.fromkeys([*(objective.name for objective in objectives), "flops", "params"]):
        add(name, lambda trial, name=name: text.metric(name, trial.metrics.get(name)))  # type: ignore[misc]
        if rows and name == "valid_acc":
            add("±", lambda trial: f"{se:.2f}" if (se := rows[trial.id]["valid_acc_se"]) else "")
        if rows and name == objectives[0].name:
            add("confirmed", lambda trial: _confirmed(rows[trial.id], objectives[0].name))
    if any(trial.lineage_epochs for trial in trials):
        add("lineage_epochs", lambda trial: f"{trial.lineage_epochs:g}")
    add("parents", lambda trial: ",".join(map(str, trial.parents)))
    add("inherited", lambda trial: f"{trial.inherited:.0%}" if trial.inherited else "")
    add("teacher", lambda trial: "" if trial.teacher is None else trial.teacher)
    add("time", lambda trial: text.duration(trial.seconds) if trial.seconds >= 0.05 else "")
    for name in shown_genes(trials):
        add(name, lambda trial, name=name: _gene(trial.genome.get(name, "")))  # type: ignore[misc]
    add("error", lambda trial: text.one_line(trial.error or "", 100), left=True)
    return render(columns, {row for row, trial in enumerate(trials) if trial.id in front})


def origin(trial: Trial) -> str:
    """Return a label such as "imported" if the strategy did not propose the trial, or ""."""
    if trial.outdated:
        return "outdated"
    if (trial.request or "").startswith(REMEASURE):
        return "remeasured"
    if trial.imported:
        return "guide" if trial.guide else "imported"
    return "enqueued" if trial.request else ""


def _state(trial: Trial, rows: Sequence[Row]) -> str:
    return "interrupted" if rows and rows[trial.id]["interrupted"] else trial.state


def _confirmed(row: Row, name: str) -> str:
    return text.metric(name, (row["confirmed"] or {}).get(name))


def shown_genes(trials: Sequence[Trial]) -> list[str]:
    """Choose a table's genes: all if few, else those that vary, else only searched settings."""
    names = dict.fromkeys(name for trial in trials for name in trial.genome)
    if len(names) > _MAX_GENE_COLUMNS:
        first = trials[0].genome
        varied = [n for n in names if any(trial.genome.get(n) != first.get(n) for trial in trials)]
        if len(names) < 20 and len(varied) <= _MAX_GENE_COLUMNS:
            return varied
        return [name for name in names if name.startswith(("train.", "network."))]
    return list(names)


def _gene(value: object) -> str:
    if isinstance(value, str) and "/" in value and len(value) > _GENE_WIDTH:
        return text.CUT + value[len(text.CUT) - _GENE_WIDTH :]  # paths differ at their ends
    return f"{value:.4g}" if isinstance(value, float) else text.one_line(value, _GENE_WIDTH)
