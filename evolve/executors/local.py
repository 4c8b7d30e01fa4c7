"""Runs workers as processes on this machine."""

from __future__ import annotations

import pickle
from functools import partial

from evolve.executors.base import Hardware, Setup
from evolve.executors.config import ExecutorSettings
from evolve.executors.devices import find_hardware
from evolve.executors.placement import plan_processes
from evolve.executors.pool import Pool
from evolve.executors.process import WorkerProcesses, pack


class LocalExecutor(Pool[WorkerProcesses]):
    """Runs trials in long-lived local processes, each with its share of the cores and devices."""

    @classmethod
    def survey(cls, settings: ExecutorSettings) -> Hardware:
        return find_hardware(settings.stream)

    def __init__(self, setup: Setup, hardware: Hardware) -> None:
        self._plans = plan_processes(setup.settings, hardware)
        self._load_setup = partial(pickle.loads, pack(setup))
        super().__init__(setup, list(self._plans))

    def _start(self, name: str) -> WorkerProcesses:
        return WorkerProcesses(
            self._plans[name], self._load_setup, self._setup.logs / f"{name}.log"
        )
