"""The events that an executor reports to the controller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evolve.core.job import Blob, Result


@dataclass(frozen=True)
class Event:
    """An event of one attempt at a trial. Unless killed, each ends with one Finished or Lost."""

    trial: int
    attempt: int


@dataclass(frozen=True)
class Started(Event):
    worker: str


@dataclass(frozen=True)
class Reported(Event):
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class Asked(Event):
    """The event that a trial has asked for a gene, in a space that declares none."""

    name: str
    value: Any
    distribution: str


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
    """The event that an attempt ended without a result, so that the trial may be retried."""

    cause: str
    preempted: bool = False
    """Whether the trial may not be at fault, so that the loss does not use up a retry."""
    log: str = ""
    alone: bool = False
    """Whether the next attempt gets a worker to itself, to see if other trials were at fault."""
