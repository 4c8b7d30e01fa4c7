"""What passes between an executor and its workers, beside jobs and events."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    """To a worker: the verdict on a trial."""

    trial: int
    stop: bool


@dataclass(frozen=True)
class Leave:
    """To a worker: checkpoint and give up all jobs. From one of its ranks: tell them all so."""


@dataclass(frozen=True)
class RollCall:
    """To a worker, whose living ranks each send it back."""


@dataclass(frozen=True)
class Gone:
    """In place of a message, from a rank that has died."""

    preempted: bool = False


@dataclass(frozen=True)
class Ready:
    """From a worker: it can take jobs."""


@dataclass(frozen=True)
class Wanted:
    """From a worker: send it one more job."""


@dataclass(frozen=True)
class Began:
    """From a worker: a job's turn has come."""

    trial: int


@dataclass(frozen=True)
class Spent:
    """From a worker: replace it once its jobs have ended."""


@dataclass(frozen=True)
class Broken:
    """From a worker: it cannot start, and neither would another."""

    message: str
    usage: bool
