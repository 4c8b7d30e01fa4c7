"""The messages between an executor and its workers, other than jobs and events."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


class Notice(Enum):
    """Control messages without a payload."""

    LEAVE = auto()
    """Tells a worker to checkpoint and give up its jobs. A rank sends it to have all ranks told."""
    ROLL_CALL = auto()
    """Asks which of a worker's ranks are alive. Each living rank sends it back."""
    READY = auto()
    """Tells the executor that a worker has started and can take jobs."""
    WANTED = auto()
    """Asks the executor for one more job."""
    SPENT = auto()
    """Asks the executor to replace this worker once its jobs have ended."""


@dataclass(frozen=True)
class Answer:
    """The controller's message that tells a worker whether to stop a trial."""

    trial: int
    stop: bool


@dataclass(frozen=True)
class Gone:
    """The message that `listen` returns for a rank whose process has died."""

    preempted: bool = False


@dataclass(frozen=True)
class Began:
    """A worker's message that it has started to train a job."""

    trial: int


@dataclass(frozen=True)
class Limit:
    """A worker's message that says how many jobs it can now run at once."""

    jobs: int


@dataclass(frozen=True)
class Broken:
    """A worker's message that it cannot start. `usage` means that the user's input is at fault."""

    message: str
    usage: bool
