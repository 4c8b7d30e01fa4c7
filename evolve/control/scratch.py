"""Runs jobs outside any run, with a temporary blob store and temporary logs."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evolve.blobs import FolderStore
from evolve.core.job import Job, Result, Workload
from evolve.executors import Executor, Setup
from evolve.executors.events import Event, Finished, Lost

_TICK_SECONDS = 0.1


@contextmanager
def scratch_setup(workload: Workload, trainer: Any) -> Iterator[Setup]:
    """Yield a worker setup whose blobs, logs and trial folders are all temporary."""
    with tempfile.TemporaryDirectory(prefix="evolve-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        yield Setup(workload, trainer, FolderStore(folder / "blobs"), folder, rehearsal=True)


def run_jobs(executor: Executor, jobs: Sequence[Job]) -> Iterator[list[Event]]:
    """Run each job once, yielding batches of events (often empty) until all have ended."""
    waiting, unfinished = list(jobs), len(jobs)
    while unfinished:
        while waiting and executor.capacity:
            executor.submit(waiting.pop())
        events = [_lost_as_failed(event) for event in executor.wait(_TICK_SECONDS)]
        unfinished -= sum(isinstance(event, Finished) for event in events)
        yield events


def _lost_as_failed(event: Event) -> Event:
    if not isinstance(event, Lost):
        return event
    return Finished(event.trial, event.attempt, Result("failed", error=event.cause, log=event.log))
