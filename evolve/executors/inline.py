"""Runs workers as threads of the controller's process, for debugging and very quick trials."""

from __future__ import annotations

import threading
from multiprocessing import Pipe

from evolve.core.job import Placement
from evolve.errors import UsageError
from evolve.executors.base import Hardware, Setup
from evolve.executors.config import ExecutorSettings
from evolve.executors.handle import Piped
from evolve.executors.pool import Pool
from evolve.executors.worker import Worker


class _Thread(Piped):
    def __init__(self, setup: Setup) -> None:
        ours, theirs = Pipe()
        self.connections = [ours]
        worker = Worker(theirs, Placement(), on_hangup=None)
        threading.Thread(target=worker.serve, args=(lambda: setup,), daemon=True).start()

    def end(self) -> str:
        # A thread cannot be killed. It is told to stop, and nothing more of it is heard.
        self.connections[0].close()
        return "ended"


class InlineExecutor(Pool[_Thread]):
    """Runs trials on threads of this process, on the CPU only. A crash ends the controller too."""

    @classmethod
    def survey(cls, settings: ExecutorSettings) -> Hardware:
        if settings.stream not in ("auto", "cpu"):
            raise UsageError(
                f"The inline executor has no {settings.stream} stream. Use --executor local."
            )
        if settings.ranks > 1:
            raise UsageError(
                f"The inline executor cannot run --parallel {settings.parallel}, which needs a "
                "process for each device. Use --executor local."
            )
        return Hardware("cpu", "this process")

    def __init__(self, setup: Setup, hardware: Hardware) -> None:
        workers = setup.settings.workers or 1
        super().__init__(setup, [f"inline-{number}" for number in range(workers)])

    def _start(self, name: str) -> _Thread:
        return _Thread(self._setup)
