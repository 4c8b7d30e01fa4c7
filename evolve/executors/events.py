"""What an executor tells the controller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from evolve.core.job import Blob, Result


@dataclass(frozen=True)
class Event:
    """News of one attempt. Each attempt ends with exactly one Finished or Lost, unless killed."""

    trial: int
    attempt: int


@dataclass(frozen=True)
class Started(Event):
    worker: str


@dataclass(frozen=True)
class Reported(Event):
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class Checkpointed(Event):
    blob: Blob
    since: Mapping[str, int] = field(default_factory=dict)
    """How often each metric was reported while the checkpoint was being stored."""


@dataclass(frozen=True)
class Finished(Event):
    result: Result
    unstored: str | None = None
    """The reason, if the blobs that the trainer saved with the result could not be stored."""


@dataclass(frozen=True)
class Lost(Event):
    """The attempt ended without a result, and may be tried again."""

    cause: str
    preempted: bool = False
    """Whether it may have been through no fault of the trial's, and so uses up no retry."""
    log: str = ""
    alone: bool = False
    """Whether the next attempt gets a worker to itself, to tell its faults from its neighbours'."""
