"""Reads a run's status. It imports little and skips the journal, so that it answers at once."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from evolve.record.folder import RunFolder
from evolve.record.requests import Enqueue, Requests, StopRun
from evolve.record.snapshot import STOPPED, read_snapshot

if TYPE_CHECKING:
    from evolve.runs.run import Run

_MOST_METRICS = 4


def status(run: str | os.PathLike[str]) -> dict[str, Any]:
    """Return a run's state, workers and running trials, as `evolve status --format json` does."""
    location = os.fspath(run)
    folder = RunFolder(location)
    if "://" not in location:
        folder.check_readable()
    if found := _from_the_snapshot(folder):
        return found
    from evolve.runs.run import Run

    return _from_the_record(Run(location))


def status_of(run: Run) -> dict[str, Any]:
    """Return the `status` of a run that is already open, without reading its journal again."""
    return _from_the_snapshot(RunFolder(run.folder)) or _from_the_record(run)


def leading_metrics(trial: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Name the few metrics to show for a running trial of the status `now`, objectives first."""
    return sorted(trial["curves"], key=lambda name: name not in now["objectives"])[:_MOST_METRICS]


def _from_the_snapshot(folder: RunFolder) -> dict[str, Any] | None:
    # The lock is read first, because a controller writes its last snapshot before it leaves.
    live = folder.is_locked()
    snapshot = read_snapshot(folder)
    return _described(folder, snapshot, live) if snapshot else None


def _from_the_record(run: Run) -> dict[str, Any]:
    """Work out the status of a run that is in a bucket, or that has no snapshot."""
    from evolve.control.observer import Status
    from evolve.control.snapshots import snapshot_of
    from evolve.core.history import History

    history, live = History(run.objectives, run.trials), run.live
    ending = None if live or history.pending else "no trial is unfinished"
    snapshot = snapshot_of(Status(history, run.seconds, ()), run.best, run.settings.trials, ending)
    return _described(RunFolder(run.folder), snapshot, live)


def _described(folder: RunFolder, snapshot: dict[str, Any], live: bool) -> dict[str, Any]:
    """Add the run's current state and its pending requests to a snapshot."""
    requests = Requests(folder).waiting().values()
    if live:
        state = "stopping" if StopRun() in requests else "running"
    elif snapshot["ending"] == STOPPED:
        state = "stopped"
    else:
        state = "finished" if snapshot["ending"] else "interrupted"
    for trial in snapshot["running"]:
        trial["metrics"] = {name: curve[-1] for name, curve in trial["curves"].items()}
        trial["worker"] = trial["worker"] if live else None
    return {
        "state": state,
        "live": live,
        **snapshot,
        "workers": snapshot["workers"] if live else [],
        "queue": snapshot.get("queue", []) if live else [],
        "enqueued": [request.genome for request in requests if isinstance(request, Enqueue)],
    }
