"""A fixed set of workers, each with its own connections, so that one's death harms no other."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Protocol

from evolve.core.job import Job
from evolve.errors import RunError, UsageError
from evolve.executors.base import Executor, Setup
from evolve.executors.events import Event, Finished, Lost, Started
from evolve.executors.logs import remove_if_empty, tail, trial_log
from evolve.executors.messages import Answer, Broken, Leave, Ready, Spent

_MAX_FAILED_STARTS = 3


class Handle(Protocol):
    """The executor's end of one worker."""

    @property
    def connections(self) -> Sequence[Connection]:
        """One for each rank."""

    def end(self) -> str:
        """End all its ranks, and say what had killed it, if anything had."""


@dataclass(eq=False)
class _Slot:
    name: str
    handle: Handle
    failed_starts: int = 0
    ready_ranks: int = 0
    job: Job | None = None
    results: dict[int, Finished] = field(default_factory=dict)
    jobs_done: int = 0
    spent: bool = False

    @property
    def ready(self) -> bool:
        return self.ready_ranks == len(self.handle.connections)

    def send(self, message: object) -> None:
        for connection in self.handle.connections:
            with suppress(OSError):  # a death shows when its connection is next read
                connection.send(message)


class Pool(Executor):
    """Keeps each named worker alive, replacing those that die, are killed or are spent."""

    def __init__(self, setup: Setup, names: Sequence[str]) -> None:
        self._setup = setup
        self._events: list[Event] = []
        self._slots: list[_Slot] = []
        self._replacing = True
        setup.logs.mkdir(parents=True, exist_ok=True)
        try:
            for name in names:
                self._slots.append(_Slot(name, self._start(name)))
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _start(self, name: str) -> Handle:
        """Start the named worker, without waiting for it."""

    @property
    def workers(self) -> list[str]:
        return [slot.name for slot in self._slots]

    @property
    def capacity(self) -> int:
        return sum(slot.ready and slot.job is None for slot in self._slots)

    def submit(self, job: Job) -> None:
        slot = next(slot for slot in self._slots if slot.ready and slot.job is None)
        slot.job = job
        slot.send(job)
        self._events.append(Started(job.trial, job.attempt, slot.name))

    def wait(self, timeout: float) -> list[Event]:
        owners = {
            connection: (slot, rank)
            for slot in self._slots
            for rank, connection in enumerate(slot.handle.connections)
        }
        readable = set(wait(list(owners), 0 if self._events else timeout))
        for connection, (slot, rank) in owners.items():
            if connection in readable and slot in self._slots:
                try:
                    message = connection.recv()
                except (EOFError, OSError):
                    self._bury(slot)
                else:
                    self._receive(slot, rank, message)
        events, self._events = self._events, []
        return events

    def answer(self, trial: int, stop: bool) -> None:
        if slot := self._running(trial):
            slot.send(Answer(trial, stop))

    def kill(self, trial: int) -> str:
        if slot := self._running(trial):
            self._replace(slot)
        self._events = [event for event in self._events if event.trial != trial]
        return tail(trial_log(self._setup.logs, trial))

    def preempt(self) -> None:
        self._replacing = False
        for slot in self._slots:
            if slot.job is not None:
                slot.send(Leave())

    def close(self) -> None:
        while self._slots:
            self._slots.pop().handle.end()
        for log in self._setup.logs.glob("*.log"):
            remove_if_empty(log)

    def _running(self, trial: int) -> _Slot | None:
        return next((s for s in self._slots if s.job is not None and s.job.trial == trial), None)

    def _receive(self, slot: _Slot, rank: int, message: object) -> None:
        match message:
            case Ready():
                slot.ready_ranks += 1
            case Broken(text, usage):
                raise UsageError(text) if usage else RunError(text)
            case Spent():
                slot.spent = True
                if slot.job is None:
                    self._replace(slot)
            case Event(trial) if slot.job is None or slot.job.trial != trial:
                pass
            case Lost():
                self._events.append(message)
                self._replace(slot)
            case Finished():
                self._finish(slot, rank, message)
            case Event():
                self._events.append(message)

    def _finish(self, slot: _Slot, rank: int, event: Finished) -> None:
        ranks = len(slot.handle.connections)
        slot.results[rank] = event
        if ranks > 1 and event.result.state == "failed":
            slot.spent = True  # the other ranks may be waiting for this one for ever
        elif len(slot.results) < ranks:
            return
        else:
            event = slot.results[0]
        self._events.append(event)
        remove_if_empty(trial_log(self._setup.logs, event.trial))
        slot.job, slot.results = None, {}
        slot.jobs_done += 1
        if slot.spent or slot.jobs_done == self._setup.workload.settings.recycle_after:
            self._replace(slot)

    def _bury(self, slot: _Slot) -> None:
        failed_starts = 0 if slot.ready else slot.failed_starts + 1
        cause = self._replace(slot, failed_starts)
        if failed_starts >= _MAX_FAILED_STARTS:
            output = tail(self._setup.logs / f"{slot.name}.log")
            raise RunError(f"The worker {slot.name} {cause} while starting, repeatedly.\n{output}")
        if (job := slot.job) is not None:
            log = tail(trial_log(self._setup.logs, job.trial))
            self._events.append(Lost(job.trial, job.attempt, f"its worker {cause}", log=log))

    def _replace(self, slot: _Slot, failed_starts: int = 0) -> str:
        place = self._slots.index(slot)
        cause = self._slots.pop(place).handle.end()
        if self._replacing:
            self._slots.insert(place, _Slot(slot.name, self._start(slot.name), failed_starts))
        return cause
