"""The executor's seam."""

from __future__ import annotations

from abc import abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from evolve.blobs import BlobStore
from evolve.core.job import Job, Workload
from evolve.executors.config import ExecutorSettings
from evolve.executors.events import Event


@dataclass(frozen=True)
class Hardware:
    """What an executor found to run on."""

    stream: str
    """The `stream` setting, with `auto` decided."""
    label: str
    """For people, such as "2 CPU cores" or "XLA on the CPU"."""
    devices: tuple[str, ...] = ()
    """The ids of this machine's GPUs or TPU chips that may be used."""
    accelerated: bool = False
    """Whether it is a real GPU or TPU."""


@dataclass(frozen=True)
class Setup:
    """All that a worker needs before its first job."""

    workload: Workload
    trainer: Any
    """A `module:attribute`, which only the workers import, or the trainer itself."""
    store: BlobStore
    logs: Path
    rehearsal: bool = False
    """Whether this is a dry run, whose store is scratch that no worker needs to see."""
    folder: Path | None = None
    """The run folder. A worker on another machine makes trials' folders at the same path."""
    dataset: str | None = None
    """If it is a path, every worker must see it."""
    modules: str | None = None
    """A folder from which the trainer imports the user's code."""

    @property
    def settings(self) -> ExecutorSettings:
        return cast(ExecutorSettings, self.workload.settings)


class Executor(AbstractContextManager["Executor"]):
    """Starts its workers when constructed. Only the controller's thread calls it."""

    @classmethod
    @abstractmethod
    def survey(cls, settings: ExecutorSettings) -> Hardware:
        """Find the devices for `settings.stream`. Raises UsageError if they are missing."""

    @abstractmethod
    def __init__(self, setup: Setup, hardware: Hardware) -> None: ...

    @property
    @abstractmethod
    def workers(self) -> list[str]:
        """The names of the workers, whether starting, idle or busy."""

    @property
    def slots(self) -> int:
        """How many jobs can run at once."""
        return max(len(self.workers), 1)

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many jobs the workers have asked for. One may wait there for its turn."""

    @abstractmethod
    def submit(self, job: Job) -> None:
        """Give a job to a worker that has asked for one. `capacity` must be above 0."""

    @abstractmethod
    def wait(self, timeout: float) -> list[Event]:
        """The events so far, after waiting up to `timeout` seconds for one or for capacity.

        Raises EvolveError if workers cannot start.
        """

    @abstractmethod
    def answer(self, trial: int, stop: bool) -> None:
        """Answer a stoppable job's report. With `stop`, it may also be sent unasked to any job.

        A job that is stopped before it has started ends as Lost.
        """

    @abstractmethod
    def kill(self, trial: int) -> str:
        """End a trial's attempt and no other. Returns its log's end. No event of it follows."""

    @abstractmethod
    def preempt(self) -> None:
        """Have every job checkpoint, if it can, and end as Lost. No worker is replaced after."""

    @abstractmethod
    def close(self) -> None:
        """End every worker, leaving no process behind."""

    def __exit__(self, *_: object) -> None:
        self.close()
