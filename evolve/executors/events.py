"""What an executor tells the controller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Finished(Event):
    result: Result


@dataclass(frozen=True)
class Lost(Event):
    """The attempt ended without a result, and may be tried again."""

    cause: str
    preempted: bool = False
    log: str = ""
