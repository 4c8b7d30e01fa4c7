"""Formats tables for a paper, as LaTeX or Markdown."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Container, Sequence
from typing import Any

from evolve.core.trial import Trial
from evolve.reporting.table import Column, origin, shown_genes
from evolve.reporting.text import one_line
from evolve.runs.run import Run

_DIGITS = 4
_UNITS = ((1e9, " (G)"), (1e6, " (M)"), (1e3, " (k)"))
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the `\\` that ends a row, LaTeX would read these as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
}


def number_format(values: Sequence[float]) -> Callable[[float], str]:
    """Return one number formatter for all these values, so that their decimal points line up."""
    sizes = [abs(value) for value in values if value] or [1]
    if all(size % 1 == 0 and size < 1e15 for size in sizes):
        return "{:.0f}".format
    decimals = max(_DIGITS - 1 - math.floor(math.log10(max(sizes))), 0)
    if min(sizes) < 10 ** (1 - decimals) and (decimals or min(sizes) < 1):
        decimals = 1 - math.floor(math.log10(min(sizes)))  # the smallest keeps two digits
    return (f"{{:.{decimals}f}}" if decimals <= 6 and max(sizes) < 1e9 else "{:.2e}").format


def trial_columns(run: Run, trials: Sequence[Trial]) -> list[Column]:
    """Return the leaderboard's columns for a paper, without parents, times and errors."""
    rows, first = run.leaderboard(all=True), run.objectives[0].name
    names = dict.fromkeys([*(objective.name for objective in run.objectives), "flops", "params"])
    values: list[tuple[str, list[Any]]] = [
        ("id", [trial.id for trial in trials]),
        ("state", [run.state(t) if t.state != "complete" else None for t in trials]),
        ("origin", [origin(trial) or None for trial in trials]),
        *((name, [trial.metrics.get(name) for trial in trials]) for name in names),
        (f"confirmed {first}", [(rows[t.id]["confirmed"] or {}).get(first) for t in trials]),
        ("lineage_epochs", [trial.lineage_epochs or None for trial in trials]),
        *((name, [trial.genome.get(name) for trial in trials]) for name in shown_genes(trials)),
    ]
    shown = (pair for pair in values if pair[0] == "id" or any(v is not None for v in pair[1]))
    return [_column(title, cells) for title, cells in shown]


def _column(title: str, values: Sequence[Any]) -> Column:
    numbers = [value for value in values if value is not None]
    if not all(type(value) is not bool and isinstance(value, int | float) for value in numbers):
        texts = ("" if v is None else v if isinstance(v, str) else json.dumps(v) for v in values)
        return Column(title, list(texts), left=True)
    units = _UNITS if title in ("flops", "params") else ()
    size, unit = next((pair for pair in units if max(numbers) >= pair[0]), (1, ""))
    show = number_format([number / size for number in numbers])
    return Column(title + unit, ["" if value is None else show(value / size) for value in values])


def summary_columns(rows: Sequence[dict[str, Any]]) -> list[Column]:
    """Return columns that compare groups of runs, as medians with any quartiles in brackets."""
    columns = [_column(name, [row[name] for row in rows]) for name in ("run", "strategy", "seeds")]
    for name in rows[0]["figures"]:
        each = [row["figures"][name] for row in rows]
        show = number_format([value for figure in each for value in figure.values()])
        varies = any(figure["q1"] != figure["q3"] for figure in each)
        cells = [show(f["median"]) + f" ({show(f['q1'])}–{show(f['q3'])})" * varies for f in each]
        if name != "lineage_epochs" or any(figure["q3"] for figure in each):
            columns.append(Column(name, cells))
    return columns


def latex(columns: Sequence[Column], bold: Container[int] = ()) -> str:
    """Format columns as a LaTeX booktabs `tabular`, with the rows indexed by `bold` in bold."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in one_line(text))

    header, *rows = (
        " & ".join(row) + r" \\" for row in _rows(columns, escaped, bold, r"\textbf{%s}")
    )
    alignment = "".join("l" if column.left else "r" for column in columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def markdown(columns: Sequence[Column], bold: Container[int] = ()) -> str:
    """Format columns as a GitHub Markdown table, with the rows indexed by `bold` in bold."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", one_line(text))

    header, *rows = _rows(columns, escaped, bold, "**%s**")
    rule = [":--" if column.left else "--:" for column in columns]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _rows(
    columns: Sequence[Column], escaped: Callable[[str], str], bold: Container[int], stress: str
) -> list[list[str]]:
    rows = zip(*(map(escaped, (column.title, *column.cells)) for column in columns), strict=True)
    return [
        [stress % cell if cell and number in bold else cell for cell in row]
        for number, row in enumerate(rows, start=-1)
    ]
