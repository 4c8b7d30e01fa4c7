"""Keeps a run's `status.json` up to date while it runs."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, cast

from evolve.control.observer import Observer, Opening, Status
from evolve.core.config import RunSettings
from evolve.core.data import DataInfo
from evolve.core.history import History
from evolve.core.objectives import Objective
from evolve.core.trial import Trial
from evolve.record.folder import RunFolder
from evolve.record.snapshot import write_snapshot

_EVERY_SECONDS = 0.5
_LARGEST_SHARE = 0.005
"""The largest share of the controller's time that writing snapshots may take."""


ChooseBest = Callable[
    [Sequence[Trial], Iterable[Trial], Sequence[Objective], DataInfo | None, float], Trial
]
"""Picks the best trial, given the sorted front, the trials that have blobs, the objectives, the
data and `tie_margin`."""


def snapshot_of(
    status: Status, best: Trial | None, budget: int | None, ending: str | None
) -> dict[str, Any]:
    """Describe the run as `status.json` does. `budget` is the number of trials asked for."""
    history = status.history
    states = Counter(t.state for t in history.finished[history.imported :] if not t.over_limit)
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
        "queue": list(status.queue),
        "running": [
            {"id": t.id, "attempt": t.attempt, "worker": t.worker, "genome": t.genome}
            | {"curves": t.curves}
            for t in history.pending.values()
        ],
    }


class Snapshots(Observer):
    """Writes the run's snapshot about twice a second, and once more at the end."""

    def __init__(self, choose_best: ChooseBest) -> None:
        self._choose_best = choose_best

    def open(self, opening: Opening, history: History) -> None:
        self._folder, self._workload = RunFolder(opening.folder), opening.workload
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

    def _best(self) -> Trial | None:
        history, workload = self._status.history, self._workload
        aims, margin = history.objectives, workload.settings.tie_margin
        front = sorted(history.front, key=lambda t: [o.loss(t.metrics[o.name]) for o in aims])
        stored = (history.trials[number] for number in sorted(history.stored))
        return self._choose_best(front, stored, aims, workload.data, margin) if front else None

    def _write(self) -> None:
        began = time.thread_time()
        budget = cast(RunSettings, self._workload.settings).trials
        snapshot = snapshot_of(self._status, self._best(), budget, self._ending)
        with suppress(OSError):  # a full disk is reported when the record is written
            write_snapshot(self._folder, snapshot)
        pause = max(_EVERY_SECONDS, (time.thread_time() - began) / _LARGEST_SHARE)
        self._due = time.monotonic() + pause
