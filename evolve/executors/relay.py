"""Runs a worker on a cluster's node, and gathers its messages and output for the controller."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from evolve.executors.events import Finished
from evolve.executors.logs import LogReader, trial_log
from evolve.executors.messages import Gone
from evolve.executors.node import NodeSetup
from evolve.executors.placement import ProcessPlan
from evolve.executors.process import WorkerProcesses

_OUTPUT_SECONDS = 1.0
_MAX_BATCH = 256


@dataclass(frozen=True)
class Batch:
    """A worker's messages, each with its rank, and what it printed before them, by log file."""

    messages: list[tuple[int, object]] = field(default_factory=list)
    output: dict[str, bytes] = field(default_factory=dict)
    cause: str | None = None
    """Why the processes ended, if they have. A batch with a cause is the last."""


class RelayedProcesses(WorkerProcesses):
    """A worker's processes on one node. They log to a temporary folder, which `receive` reads."""

    def __init__(
        self, name: str, plans: Sequence[ProcessPlan], setup: NodeSetup, paths: Sequence[str] = ()
    ) -> None:
        self._logs = Path(tempfile.mkdtemp(prefix="evolve-logs-"))
        self._reader = LogReader(self._logs)
        super().__init__(plans, partial(setup.load, self._logs), self._logs / f"{name}.log", paths)

    def receive(self) -> Batch:
        """Wait until a process has sent a message or printed something, and return that."""
        while True:
            messages: list[tuple[int, object]] = []
            died = False
            while len(messages) < _MAX_BATCH and not died:
                if not (heard := self.listen([self], 0 if messages else _OUTPUT_SECONDS)):
                    break
                messages += [(rank, message) for _, rank, message in heard]
                died = any(isinstance(message, Gone) for *_, message in heard)
            output = self._reader.fresh()
            if died:
                cause = self.end()
                shutil.rmtree(self._logs, ignore_errors=True)
                return Batch(messages, output, cause)
            for _, message in messages:
                if isinstance(message, Finished) and self.ranks == 1:  # or another may still write
                    self._reader.discard(trial_log(self._logs, message.trial))
            if messages or output:
                return Batch(messages, output)
