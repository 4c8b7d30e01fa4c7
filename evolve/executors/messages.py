"""What passes between an executor and its workers, beside jobs and events."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


class Notice(Enum):
    """Control messages without a payload."""

    LEAVE = auto()
    """To a worker: checkpoint and give up all jobs. From one of its ranks: tell them all so."""
    ROLL_CALL = auto()
    """To a worker, whose living ranks each send it back."""
    READY = auto()
    """From a worker: it can take jobs."""
    WANTED = auto()
    """From a worker: send it one more job."""
    SPENT = auto()
    """From a worker: replace it once its jobs have ended."""


@dataclass(frozen=True)
class Answer:
    """To a worker: the verdict on a trial."""

    trial: int
    stop: bool


@dataclass(frozen=True)
class Gone:
    """In place of a message, from a rank that has died."""

    preempted: bool = False


@dataclass(frozen=True)
class Began:
    """From a worker: a job's turn has come."""

    trial: int


@dataclass(frozen=True)
class Limit:
    """From a worker: how many jobs it can now run at once."""

    jobs: int


@dataclass(frozen=True)
class Broken:
    """From a worker: it cannot start, and neither would another."""

    message: str
    usage: bool
