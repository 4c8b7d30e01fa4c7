"""The context that a worker gives its trainer."""

from __future__ import annotations

import math
import queue
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from evolve.blobs.base import checksum
from evolve.core.clock import WorkClock
from evolve.core.job import SHARED, Blob, BlobError, Job, Placement, Preempted, Workload
from evolve.executors.base import Setup
from evolve.executors.config import ExecutorSettings
from evolve.executors.events import Asked, Checkpointed, Reported
from evolve.executors.messages import Notice
from evolve.executors.pacing import NOTICEABLE_SECONDS, Pace

_SHARE_AT_RISK = 0.03
"""The share of a run's `time` that a kill may cost a trial. Checkpoints take no more."""
_SHORTEST_INTERVAL = 1.0


def as_numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Convert metric values, such as tensors and numpy scalars, to plain Python numbers."""
    numbers: dict[str, float] = {}
    for name, value in metrics.items():
        try:
            numbers[str(name)] = value if type(value) is int else float(value)
        except (TypeError, ValueError):
            raise TypeError(f"the metric {name!r} is {value!r:.80}, not a number") from None
    return numbers


class JobContext:
    """Implements `evolve.core.Context` for one job on one rank.

    Blobs are stored on a thread of the job's own, in order, while the trainer goes on.
    """

    def __init__(
        self, job: Job, setup: Setup, placement: Placement, send: Callable[[object], None]
    ) -> None:
        self.job = job
        self.workload: Workload = setup.workload
        self.placement = replace(placement, threads=job.resources.threads or placement.threads)
        self.device = placement.device
        self.should_stop = False
        self.leaving = False
        self.checkpoints = False
        """Whether the trainer has shown that it knows how to checkpoint."""
        self.pace = Pace()
        self.saved: dict[str, Blob] = {}
        self.loaded: set[Blob] = set()
        self.blob_errors: list[str] = []
        self._store = setup.store
        self._home = setup.folder or setup.logs
        self._send = send
        self._verdicts: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._background = futures.ThreadPoolExecutor(1, f"evolve-trial-{job.trial}")
        self._pending: futures.Future[Any] | None = None
        self._fetched: dict[Blob, futures.Future[bytes]] = {}
        self._reported: Counter[str] = Counter()
        self._reporting = threading.Lock()
        self._checkpointed_at = time.monotonic()
        self._checkpoint_seconds = self._due_at = 0.0
        """How long the last checkpoint took, and when the trainer last asked if one is due."""
        timed = job.budget is not None and job.budget.seconds is not None
        self._clock = WorkClock() if timed else None
        self._written = 0
        self.unstored: str | None = None
        """The reason, if one of the result's blobs could not be stored."""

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
    def seconds_left(self) -> float:
        budget = self.job.budget
        if budget is None or budget.seconds is None or self._clock is None:
            return math.inf
        return budget.seconds - self._clock()

    @property
    def checkpoint_due(self) -> bool:
        self.checkpoints = True
        settings, self._due_at = cast(ExecutorSettings, self.workload.settings), time.monotonic()
        at_risk = max(_SHARE_AT_RISK * (settings.time or math.inf), _SHORTEST_INTERVAL)
        interval = max(at_risk, self._checkpoint_seconds / _SHARE_AT_RISK)
        waited = self._due_at - max(self._checkpointed_at, self.pace.began)
        return self.leaving or waited >= min(interval, settings.checkpoint_every)

    def report(self, metrics: Mapping[str, float]) -> bool:
        if self.placement.rank == 0:
            numbers = as_numbers(metrics)
            waits = self.job.stoppable and not self.should_stop  # before a verdict can arrive
            with self._reporting:
                self._reported.update(numbers.keys())
                self._send(Reported(self.job.trial, self.job.attempt, numbers))
            if waits:
                self._verdicts.get()
        return self.should_stop

    def overrule_stop(self) -> None:
        self.should_stop = False

    def note_gene(self, name: str, value: Any, distribution: str) -> None:
        if self.placement.rank == 0:
            self._send(Asked(self.job.trial, self.job.attempt, name, value, distribution))

    def advance(self, share: float) -> None:
        self.pace.advance(share)

    def hear(self, stop: bool) -> None:
        """Receive the controller's decision on stopping. The listening thread calls this."""
        self.should_stop |= stop
        self._verdicts.put(None)

    def prefetch(self) -> None:
        """Start fetching the job's checkpoint or its donor's blobs while the job is queued."""
        job = self.job
        donors = job.start.blobs.values() if job.start else ()
        for blob in [job.checkpoint] if job.checkpoint else donors:
            self._fetched[blob] = self._later(self._get, blob)

    def load_blob(self, blob: Blob) -> bytes:
        try:
            fetching = self._fetched.pop(blob, None)
            content = fetching.result() if fetching else self._get(blob)
        except BlobError as error:
            self.blob_errors.append(str(error))
            raise
        self.loaded.add(blob)
        return content

    def save_blob(self, name: str, content: bytes, suffix: str = "") -> None:
        if not re.fullmatch(r"[\w.-]+", name + suffix, re.ASCII):
            raise ValueError(f"the blob name {name + suffix!r} may hold only a-z, 0-9, '.' and '-'")

        def store(content: bytes) -> None:
            if self.unstored is not None:
                return
            if blob := self._stored_already(name, content) or self._put(name + suffix, content):
                self.saved[name] = blob
            else:  # the result's other blobs are useless without this one
                self.saved, self.unstored = {}, self.blob_errors[-1]

        if self.placement.rank == 0:
            self._later(store, bytes(content))

    def save_checkpoint(self, content: bytes) -> None:
        def store(content: bytes, reported: Counter[str]) -> None:
            if blob := self._put("checkpoint", content):  # if it fails, training goes on
                with self._reporting:
                    since = dict(self._reported - reported)
                    self._send(Checkpointed(self.job.trial, self.job.attempt, blob, since))

        if self.placement.rank == 0:
            self.flush()  # so that checkpoints cannot pile up behind a slow store
            self._later(store, bytes(content), self._reported.copy())
            # Wait briefly: a fast store finishes now, and a slow one in the background.
            self.flush(0 if self.pace.ahead else NOTICEABLE_SECONDS)
            if self.leaving:
                self.flush()
                raise Preempted
        self._checkpointed_at = time.monotonic()
        self._checkpoint_seconds = self._checkpointed_at - max(self._due_at, self.pace.began)

    def recycle(self) -> None:
        self._send(Notice.SPENT)

    def flush(self, timeout: float | None = None) -> None:
        """Wait up to `timeout` seconds until all saved blobs are in the store."""
        if self._pending is not None:
            futures.wait([self._pending], timeout)

    def when_stored(self, action: Callable[[], None]) -> None:
        """Run `action` once all saved blobs are in the store, without blocking. Call it last."""
        if self._pending is None or self._pending.done():
            action()
        else:
            self._later(action)
        self._background.shutdown(wait=False)

    def _later(self, action: Callable[..., Any], *arguments: Any) -> futures.Future[Any]:
        self._pending = self._background.submit(action, *arguments)
        return self._pending

    def _get(self, blob: Blob) -> bytes:
        with self.pace.preparing():
            return self._store.get(blob)

    def _stored_already(self, name: str, content: bytes) -> Blob | None:
        """Find a shared blob with this content, unless the store has just failed to give one."""
        if not name.startswith(SHARED) or self.blob_errors:
            return None
        return self.job.shared_blobs.get(checksum(content))

    def _put(self, name: str, content: bytes) -> Blob | None:
        self._written += 1
        job = self.job
        try:
            return self._store.put(f"{job.trial:06}-{job.attempt}-{self._written}-{name}", content)
        except Exception as error:  # this background thread has no caller to raise it to
            self.blob_errors.append(str(error))
            return None
