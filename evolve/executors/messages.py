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
    """To a worker: checkpoint and give up the job."""


@dataclass(frozen=True)
class Ready:
    """From a worker: it can take jobs."""


@dataclass(frozen=True)
class Spent:
    """From a worker: replace it once its job has ended."""


@dataclass(frozen=True)
class Broken:
    """From a worker: it cannot start, and neither would another."""

    message: str
    usage: bool
