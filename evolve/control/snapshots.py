"""Keeping a run's snapshot up to date."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress
from typing import Any

from evolve.control.observer import Observer, Opening, Status
from evolve.core.history import History
from evolve.record.folder import RunFolder
from evolve.record.snapshot import write_snapshot

_EVERY_SECONDS = 0.5
_LARGEST_SHARE = 0.005
"""Of the controller's time, which long curves could otherwise take."""


def snapshot_of(status: Status, budget: int | None, ending: str | None = None) -> dict[str, Any]:
    history, first = status.history, status.history.objectives[0]
    states = Counter(t.state for t in history.finished[history.imported :] if not t.over_limit)
    best = min(history.front, key=lambda t: first.loss(t.metrics[first.name]), default=None)
    return {
        "as_of": round(time.time(), 3),
        "ending": ending,
        "seconds": round(status.seconds, 3),
        "objectives": [objective.name for objective in history.objectives],
        "budget": budget,
        "trials": {state: states[state] for state in ("complete", "pruned", "failed")},
        "imported": history.imported,
        "best": best
        and {"id": best.id, "metrics": {name: float(v) for name, v in best.metrics.items()}},
        "workers": list(status.workers),
        "running": [
            {"id": t.id, "attempt": t.attempt, "worker": t.worker, "genome": t.genome}
            | {"curves": t.curves}
            for t in history.pending.values()
        ],
    }


class Snapshots(Observer):
    def open(self, opening: Opening, history: History) -> None:
        self._folder, self._budget = RunFolder(opening.folder), opening.workload.settings.trials
        self._status = Status(history, opening.seconds, ())
        self._ending: str | None = None
        self._write()

    def tick(self, status: Status) -> None:
        self._status = status
        if time.monotonic() >= self._due:
            self._write()

    def ended(self, reason: str) -> None:
        self._ending = reason

    def close(self) -> None:
        self._write()

    def _write(self) -> None:
        began = time.thread_time()
        with suppress(OSError):  # if the disk is full, the record says so
            write_snapshot(self._folder, snapshot_of(self._status, self._budget, self._ending))
        pause = max(_EVERY_SECONDS, (time.thread_time() - began) / _LARGEST_SHARE)
        self._due = time.monotonic() + pause
