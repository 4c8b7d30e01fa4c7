"""The context that a worker gives its trainer."""

from __future__ import annotations

import queue
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from evolve.core.job import Blob, BlobError, Job, Placement, Preempted, Workload
from evolve.executors.base import Setup
from evolve.executors.events import Checkpointed, Reported
from evolve.executors.messages import Spent


def as_numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Plain numbers from tensors and numpy scalars, which the controller could not read."""
    numbers: dict[str, float] = {}
    for name, value in metrics.items():
        try:
            numbers[str(name)] = value if type(value) is int else float(value)
        except (TypeError, ValueError):
            raise TypeError(f"the metric {name!r} is {value!r:.80}, not a number") from None
    return numbers


class JobContext:
    """Implements `evolve.core.Context` for one job on one rank."""

    def __init__(
        self, job: Job, setup: Setup, placement: Placement, send: Callable[[object], None]
    ) -> None:
        self.job = job
        self.workload: Workload = setup.workload
        self.placement = placement
        self.device = placement.device
        self.should_stop = False
        self.leaving = False
        self.checkpoints = False
        """Whether the trainer has shown that it knows how to checkpoint."""
        self.saved: dict[str, Blob] = {}
        self.loaded: set[Blob] = set()
        self.blob_errors: list[str] = []
        self._store = setup.store
        self._home = setup.folder or setup.logs
        self._send = send
        self._verdicts: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._checkpointed_at = time.monotonic()
        self._written = 0
        self._incomplete = False

    @cached_property
    def folder(self) -> Path:
        folder = self._home / "trials" / str(self.job.trial)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except PermissionError:  # on another machine, the run folder's path may not be ours
            folder = Path(tempfile.mkdtemp(prefix="evolve-"), folder.name)
            folder.mkdir()
        return folder

    @property
    def checkpoint_due(self) -> bool:
        self.checkpoints = True
        waited = time.monotonic() - self._checkpointed_at
        return self.leaving or waited >= self.workload.settings.checkpoint_every

    def report(self, metrics: Mapping[str, float]) -> bool:
        if self.placement.rank == 0:
            self._send(Reported(self.job.trial, self.job.attempt, as_numbers(metrics)))
            if self.job.stoppable and not self.should_stop:
                self._verdicts.get()
        return self.should_stop

    def hear(self, stop: bool) -> None:
        """Take the controller's answer. Called from the worker's listening thread."""
        self.should_stop |= stop
        self._verdicts.put(None)

    def save_blob(self, name: str, content: bytes, suffix: str = "") -> None:
        if not re.fullmatch(r"[\w.-]+", name + suffix, re.ASCII):
            raise ValueError(f"the blob name {name + suffix!r} may hold only a-z, 0-9, '.' and '-'")
        if self.placement.rank == 0 and not self._incomplete:
            try:
                self.saved[name] = self._put(name + suffix, content)
            except BlobError as error:  # the result still counts, but nothing can start from it
                self.blob_errors.append(str(error))
                self.saved, self._incomplete = {}, True

    def load_blob(self, blob: Blob) -> bytes:
        try:
            content = self._store.get(blob)
        except BlobError as error:
            self.blob_errors.append(str(error))
            raise
        self.loaded.add(blob)
        return content

    def save_checkpoint(self, content: bytes) -> None:
        if self.placement.rank == 0:
            try:
                blob = self._put("checkpoint", content)
            except BlobError as error:  # the training so far is worth more than its insurance
                self.blob_errors.append(str(error))
            else:
                self._send(Checkpointed(self.job.trial, self.job.attempt, blob))
        self._checkpointed_at = time.monotonic()
        if self.leaving and self.placement.rank == 0:
            raise Preempted

    def recycle(self) -> None:
        self._send(Spent())

    def _put(self, name: str, content: bytes) -> Blob:
        # No name is ever written twice, so stores need no locks and caches no invalidation.
        self._written += 1
        job = self.job
        return self._store.put(f"{job.trial:06}-{job.attempt}-{self._written}-{name}", content)
