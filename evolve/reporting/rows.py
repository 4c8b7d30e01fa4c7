"""The leaderboard as CSV. Columns may be added, and never removed."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, TextIO

from evolve.reporting.text import printable

Row = dict[str, Any]
_CSV_FIRST = ("id", "state", "pareto")
_CSV_LATER = (
    *("epochs", "lineage_epochs", "generation", "parents", "donor", "inherited", "seconds"),
    *("valid_acc_se", "key", "error"),
)
_CSV_LAST = ("interrupted", "log_path", "rerun", "imported", "guide", "enqueued")


def csv_cell(value: Any) -> Any:
    """A value for a CSV. Text that a spreadsheet would run as a formula gets a leading quote."""
    if value is None or type(value) in (int, float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if formula and not is_number else text


def write_csv(header: Sequence[str], rows: Iterable[Sequence[Any]], file: TextIO) -> None:
    """Write a CSV in which users' text stays text, to a spreadsheet and to a terminal alike."""
    writer, terminal = csv.writer(file, lineterminator="\r\n"), file.isatty()
    for row in chain([header], rows):
        cells = map(csv_cell, row)
        writer.writerow(printable(c) if terminal and isinstance(c, str) else c for c in cells)


def write_leaderboard_csv(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    """One column for each metric, gene and blob. A name that is taken gets its group in front."""

    def nested(group: str) -> list[tuple[str | None, str]]:
        return [
            (group, name) for name in dict.fromkeys(n for row in rows for n in row.get(group) or ())
        ]

    columns = [(None, name) for name in _CSV_FIRST] + nested("metrics")
    columns += (
        [(None, name) for name in _CSV_LATER]
        + nested("confirmed")
        + nested("blobs")
        + nested("genome")
    )
    header: list[str] = []
    for group, name in columns:
        taken = group == "confirmed" or (group is not None and name in (*header, *_CSV_LATER))
        header.append(f"{group}.{name}" if taken else name)
    # These give way to a metric or gene of the same name, whose column programs may rely on.
    header += [f"trial.{name}" if name in header else name for name in _CSV_LAST]
    columns += [(None, name) for name in _CSV_LAST]
    cells = ([((row[g] or {}) if g else row).get(name) for g, name in columns] for row in rows)
    write_csv(header, cells, file)
