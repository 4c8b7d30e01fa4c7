"""How a run is doing. It imports little and skips the journal, so that it answers at once."""

from __future__ import annotations

import os
from typing import Any

from evolve.record.folder import RunFolder
from evolve.record.requests import Enqueue, Requests, StopRun
from evolve.record.snapshot import STOPPED, read_snapshot


def status(run: str | os.PathLike[str]) -> dict[str, Any]:
    """What `evolve status --format json` prints: the state, workers and running trials."""
    location = os.fspath(run)
    folder = RunFolder(location)
    if "://" not in location:
        folder.check_readable()
    live = folder.is_locked()  # first, for a controller writes its last snapshot before it leaves
    if not (snapshot := read_snapshot(folder)):
        snapshot, live = _from_the_record(location)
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
        "enqueued": [request.genome for request in requests if isinstance(request, Enqueue)],
    }


def _from_the_record(location: str) -> tuple[dict[str, Any], bool]:
    """For a run in a bucket, or one without a snapshot."""
    from evolve.control.observer import Status
    from evolve.control.snapshots import snapshot_of
    from evolve.core.history import History
    from evolve.runs.run import Run

    run = Run(location)
    history, live = History(run.objectives, run.trials), run.live
    ending = None if live or history.pending else "no trial is unfinished"
    return snapshot_of(Status(history, run.seconds, ()), run.settings.trials, ending), live
