"""Reads and writes `status.json`, a summary of a run with its running trials' latest reports.

It is not part of the record, and may be deleted. Reading it needs neither Optuna nor the journal.
"""

from __future__ import annotations

import json
from typing import Any

from evolve.record.folder import RunFolder

STOPPED = "a stop was requested"
"""The `ending` of a run that `evolve stop` ended."""


def write_snapshot(folder: RunFolder, snapshot: dict[str, Any]) -> None:
    """Replace `status.json` atomically. It is not synced to disk, since readers can do without."""
    partial = folder.status.with_name(f".{folder.status.name}.partial")
    partial.write_text(json.dumps(snapshot))
    partial.replace(folder.status)


def read_snapshot(folder: RunFolder) -> dict[str, Any]:
    """Read a run's `status.json`, or return an empty dict if it is missing or damaged."""
    try:
        snapshot = json.loads(folder.status.read_bytes())
    except (OSError, ValueError):
        return {}
    return snapshot if isinstance(snapshot, dict) and "running" in snapshot else {}
