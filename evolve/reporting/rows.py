"""Writes the leaderboard as CSV. Columns may be added in later releases, but never removed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from evolve.files.printing import write_csv

Row = dict[str, Any]
_CSV_FIRST = ("id", "state", "pareto")
_CSV_LATER = (
    *("epochs", "lineage_epochs", "generation", "parents", "donor", "inherited", "seconds"),
    *("valid_acc_se", "key", "error"),
)
_CSV_LAST = ("interrupted", "log_path", "rerun", "imported", "guide", "enqueued")


def write_leaderboard_csv(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    """Write the rows as CSV, with a column per metric, gene and blob. Clashes get a prefix."""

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
