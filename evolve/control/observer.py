"""The interface for displays and loggers that follow a running search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evolve.blobs import BlobStore
from evolve.core.history import History
from evolve.core.job import Workload
from evolve.core.trial import Trial


@dataclass(frozen=True)
class Opening:
    """The facts about a run that observers get when its controller starts."""

    run_id: str
    folder: Path
    workload: Workload
    hardware: str
    store: BlobStore
    mirror: str | None = None
    """The run's URL, if it has a bucket."""
    seconds: float = 0.0
    """The run's running time before this controller started, in seconds."""


@dataclass(frozen=True)
class Status:
    """The run's current state, for observers. `history` keeps changing after they return."""

    history: History
    seconds: float
    workers: Sequence[str]
    queue: Sequence[str] = ()
    """Sentences about the workers that wait in a cluster's queue, or that it has refused."""


class Observer:
    """Follows a search. The controller's thread calls it, so it must be quick and never raise."""

    def open(self, opening: Opening, history: History) -> None:
        """Called before any worker starts. On a resume, `history` is not empty."""

    def tick(self, status: Status) -> None:
        """Called after every event, and a few times a second when there are none."""

    def finished(self, trial: Trial, status: Status) -> None:
        """Called after a trial's result has been recorded."""

    def ended(self, reason: str) -> None:
        """Called when the search finishes or stops on request, but not on an error or a signal."""

    def close(self) -> None:
        """Called last, however the controller stopped."""
