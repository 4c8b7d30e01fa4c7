"""The controller's connection to a worker in a Slurm job."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Self

from evolve.executors.handle import Handle
from evolve.executors.logs import append_output
from evolve.executors.messages import Gone, Notice
from evolve.executors.relay import Batch
from evolve.executors.slurm.host import Ending, Launch, Order
from evolve.executors.slurm.job_queue import JobState

_LAST_OUTPUT_SECONDS = 20.0


@dataclass(eq=False)
class SlurmJob:
    """What the controller knows of one of its Slurm jobs."""

    worker: str | None
    """The name of the job's worker, or None once the controller has let the job go."""
    state: JobState = field(default_factory=JobState)
    connection: Connection | None = None
    ending: Ending | None = None
    needed_at: float = field(default_factory=time.monotonic)
    """When the job last had a trial, or there was one waiting for it."""
    was_ready: bool = False
    """Whether one of the job's workers has finished starting."""
    has_saved: bool = False
    """Whether the job has given any result or checkpoint."""

    def send(self, message: object) -> None:
        """Send a message, if the job is connected. A broken connection shows when it is read."""
        if self.connection is not None:
            with suppress(OSError):
                self.connection.send(message)


class RemoteWorker(Handle):
    """The controller's handle on a worker that a job's host runs."""

    def __init__(self, name: str, job: SlurmJob, ranks: int, logs: Path) -> None:
        """Have a connected job start a worker, whose output is copied to `logs`."""
        assert job.connection is not None
        self.job, self._connection, self._ranks, self._logs = job, job.connection, ranks, logs
        self._cause: str | None = None
        job.send(Launch(name))

    @property
    def ranks(self) -> int:
        return self._ranks

    def send(self, message: object) -> None:
        self.job.send(message)

    @classmethod
    def listen(cls, handles: Sequence[Self], timeout: float) -> list[tuple[Self, int, object]]:
        readable = set(wait([handle._connection for handle in handles], timeout))
        heard = []
        for handle in handles:
            if handle._connection in readable:
                heard += [(handle, *message) for message in handle._read()]
            elif handle.job.state.ended:  # a node that fails closes no connection
                heard += [(handle, *message) for message in handle._lose()]
        return heard

    def end(self) -> str:
        self.send(Order.KILL)
        deadline = time.monotonic() + _LAST_OUTPUT_SECONDS
        while self._cause is None and (left := deadline - time.monotonic()) > 0:
            self.listen([self], left)
        if self._cause is None:
            self._lose()
        return self._cause or "was ended"

    def _read(self) -> list[tuple[int, object]]:
        try:
            said: Batch | Ending = self._connection.recv()
        except (EOFError, OSError):
            return self._lose()
        if isinstance(said, Ending):
            self.job.ending = self.job.ending or said
            return [(0, Notice.LEAVE)]
        append_output(self._logs, said.output)
        self._cause = said.cause
        gone = Gone(preempted=self.job.ending is not None)
        return [(rank, gone if isinstance(one, Gone) else one) for rank, one in said.messages]

    def _lose(self) -> list[tuple[int, object]]:
        self.job.ending = self.job.ending or Ending.VANISHED
        self._cause = "was lost with its job"
        return [(0, Gone(preempted=True))]
