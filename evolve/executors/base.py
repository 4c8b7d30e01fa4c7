"""The interface that every executor implements."""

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
    """The devices that an executor found to run trials on."""

    stream: str
    """The kind of device: the `stream` setting, with `auto` resolved."""
    label: str
    """A description to show to the user, such as "2 CPU cores" or "XLA on the CPU"."""
    devices: tuple[str, ...] = ()
    """The ids of this machine's GPUs or TPU chips that may be used."""
    accelerated: bool = False
    """Whether the devices are real GPUs or TPUs."""
    cores_per_worker: int = 1
    """The fewest cores that a CPU worker gets, unless the settings divide the cores."""


@dataclass(frozen=True)
class Setup:
    """All that a worker needs before its first job."""

    workload: Workload
    trainer: Any
    """The trainer itself, or its `module:attribute`, which only the workers import."""
    store: BlobStore
    logs: Path
    rehearsal: bool = False
    """Whether this is a dry run, whose temporary blob store the workers need not share."""
    folder: Path | None = None
    """The run folder. A worker on another machine makes trials' folders at the same path."""
    dataset: str | None = None
    """The data set's name or path. A path must be visible to every worker."""
    modules: str | None = None
    """A folder from which the trainer imports the user's code."""

    @property
    def settings(self) -> ExecutorSettings:
        return cast(ExecutorSettings, self.workload.settings)


class Executor(AbstractContextManager["Executor"]):
    """Runs jobs on workers, which it starts when created. Only the controller's thread calls it."""

    @classmethod
    @abstractmethod
    def survey(cls, settings: ExecutorSettings) -> Hardware:
        """Find the devices for `settings.stream`. Raises UsageError if they are missing."""

    @abstractmethod
    def __init__(self, setup: Setup, hardware: Hardware) -> None: ...

    @property
    @abstractmethod
    def workers(self) -> list[str]:
        """The names of the workers, whether starting, idle or busy, but not those in a queue."""

    @property
    def queue(self) -> list[str]:
        """Sentences about the workers that wait in a cluster's queue, or that it has refused."""
        return []

    def expect(self, jobs: float) -> None:
        """Note how many more jobs there are now, for an executor that starts workers on demand."""

    @property
    def slots(self) -> int:
        """How many jobs can run at once."""
        return max(len(self.workers), 1)

    @property
    @abstractmethod
    def capacity(self) -> int:
        """The number of jobs that workers have asked for. A job may be queued on its worker."""

    @abstractmethod
    def submit(self, job: Job) -> None:
        """Give a job to a worker that has asked for one. `capacity` must be above 0."""

    @abstractmethod
    def wait(self, timeout: float) -> list[Event]:
        """Return the new events, waiting up to `timeout` seconds for one or for a free worker.

        Raises EvolveError if workers cannot start.
        """

    @abstractmethod
    def answer(self, trial: int, stop: bool) -> None:
        """Tell a trial whether to stop, in reply to its report. `stop` may also be sent unasked.

        A job that is stopped before it has started ends as Lost.
        """

    @abstractmethod
    def kill(self, trial: int) -> str:
        """Kill one trial's attempt and return the end of its log. It sends no more events."""

    @abstractmethod
    def preempt(self) -> None:
        """Make every job checkpoint, if it can, and end as Lost. Stop replacing workers."""

    @abstractmethod
    def close(self) -> None:
        """End every worker, leaving no process behind."""

    def __exit__(self, *_: object) -> None:
        self.close()
