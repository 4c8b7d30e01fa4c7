"""`status.json`: the run at a glance, with what running trials have reported.

It is no part of the record, and may be deleted. Reading it needs neither Optuna nor the journal.
"""

from __future__ import annotations

import json
from typing import Any

from evolve.record.folder import RunFolder

STOPPED = "a stop was requested"
"""The `ending` of a run that `evolve stop` ended."""


def write_snapshot(folder: RunFolder, snapshot: dict[str, Any]) -> None:
    """Replace it in one step. It is not synced, since a reader can do without it."""
    partial = folder.status.with_name(f".{folder.status.name}.partial")
    partial.write_text(json.dumps(snapshot))
    partial.replace(folder.status)


def read_snapshot(folder: RunFolder) -> dict[str, Any]:
    """Empty if there is none that can be read."""
    try:
        snapshot = json.loads(folder.status.read_bytes())
    except (OSError, ValueError):
        return {}
    return snapshot if isinstance(snapshot, dict) and "running" in snapshot else {}
