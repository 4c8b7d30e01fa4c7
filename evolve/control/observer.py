"""The seam for whatever follows a running search."""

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
    """What stays the same while a controller runs."""

    run_id: str
    folder: Path
    workload: Workload
    hardware: str
    store: BlobStore
    mirror: str | None = None
    """The run's URL, if it has a bucket."""
    seconds: float = 0.0
    """Its running time before this controller."""


@dataclass(frozen=True)
class Status:
    """The run at this moment. `history` changes once the observer's method returns."""

    history: History
    seconds: float
    workers: Sequence[str]


class Observer:
    """Called on the controller's thread, so each method must be quick and must not raise."""

    def open(self, opening: Opening, history: History) -> None:
        """Before any worker starts. On a resume, `history` is not empty."""

    def tick(self, status: Status) -> None:
        """After every event, and a few times a second without any."""

    def finished(self, trial: Trial, status: Status) -> None:
        """A trial's result has been recorded."""

    def ended(self, reason: str) -> None:
        """The search has ended or was asked to stop, as opposed to failing or getting a signal."""

    def close(self) -> None:
        """Last, however the controller stopped."""
