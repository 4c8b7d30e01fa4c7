"""Workers as processes on this machine."""

from __future__ import annotations

import cloudpickle

from evolve.errors import UsageError
from evolve.executors.base import Hardware, Setup
from evolve.executors.devices import find_hardware
from evolve.executors.pool import Handle, Pool
from evolve.executors.process import WorkerProcesses
from evolve.executors.seats import plan_seats
from evolve.settings import Settings


class LocalExecutor(Pool):
    """Long-lived worker processes, each with its share of the cores and devices."""

    @classmethod
    def survey(cls, settings: Settings) -> Hardware:
        return find_hardware(settings.stream)

    def __init__(self, setup: Setup, hardware: Hardware) -> None:
        self._seats = plan_seats(setup.workload.settings, hardware)
        try:
            self._payload: bytes = cloudpickle.dumps(setup)
        except Exception as error:
            raise UsageError(
                f"The space or trainer cannot be sent to a worker: {error}. Create what cannot "
                "be pickled inside the trainer, or use executor='inline'."
            ) from error
        super().__init__(setup, list(self._seats))

    def _start(self, name: str) -> Handle:
        return WorkerProcesses(self._seats[name], self._payload, self._setup.logs / f"{name}.log")
