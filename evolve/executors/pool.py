"""A set of workers, each with its own connections, so that one's death harms no other."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from evolve.core.job import Job
from evolve.errors import RunError, UsageError
from evolve.executors.base import Executor, Setup
from evolve.executors.events import Event, Finished, Lost, Started
from evolve.executors.handle import Handle
from evolve.executors.logs import remove_if_empty, tail, trial_log
from evolve.executors.messages import Answer, Broken, Gone, Leave, Ready, RollCall, Spent

_MAX_FAILED_STARTS = 3

H = TypeVar("H", bound=Handle)


@dataclass(eq=False)
class _Slot(Generic[H]):
    name: str
    handle: H
    failed_starts: int = 0
    ready_ranks: int = 0
    job: Job | None = None
    results: dict[int, Finished] = field(default_factory=dict)
    failure: Finished | None = None
    """The first rank's failure, held back until the others have answered a roll call."""
    present: int = 0
    jobs_done: int = 0
    spent: bool = False

    @property
    def ready(self) -> bool:
        return self.ready_ranks == self.handle.ranks


class Pool(Executor, Generic[H]):
    """Keeps each named worker alive, replacing those that die, are killed or are spent."""

    def __init__(self, setup: Setup, names: Sequence[str]) -> None:
        self._setup = setup
        self._events: list[Event] = []
        self._slots: list[_Slot[H]] = []
        self._has_started = False
        self._replacing = True
        setup.logs.mkdir(parents=True, exist_ok=True)
        try:
            for name in names:
                self._add(name)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _start(self, name: str) -> H:
        """Start the named worker, without waiting for it."""

    def _add(self, name: str) -> None:
        self._slots.append(_Slot(name, self._start(name)))

    @property
    def workers(self) -> list[str]:
        return [slot.name for slot in self._slots]

    @property
    def capacity(self) -> int:
        return sum(slot.ready and slot.job is None for slot in self._slots)

    def submit(self, job: Job) -> None:
        slot = next(slot for slot in self._slots if slot.ready and slot.job is None)
        slot.job = job
        slot.handle.send(job)
        self._events.append(Started(job.trial, job.attempt, slot.name))

    def wait(self, timeout: float) -> list[Event]:
        slots = {slot.handle: slot for slot in self._slots}
        if slots:
            kind = type(self._slots[0].handle)
            for handle, rank, message in kind.listen(list(slots), 0 if self._events else timeout):
                if slots[handle] in self._slots:
                    self._receive(slots[handle], rank, message)
        events, self._events = self._events, []
        return events

    def answer(self, trial: int, stop: bool) -> None:
        if slot := self._running(trial):
            slot.handle.send(Answer(trial, stop))

    def kill(self, trial: int) -> str:
        if slot := self._running(trial):
            self._replace(slot)
        self._events = [event for event in self._events if event.trial != trial]
        return tail(trial_log(self._setup.logs, trial))

    def preempt(self) -> None:
        self._replacing = False
        for slot in self._slots:
            if slot.job is not None:
                slot.handle.send(Leave())

    def close(self) -> None:
        while self._slots:
            self._slots.pop().handle.end()
        for log in self._setup.logs.glob("*.log"):
            remove_if_empty(log)

    def _running(self, trial: int) -> _Slot[H] | None:
        return next((s for s in self._slots if s.job is not None and s.job.trial == trial), None)

    def _receive(self, slot: _Slot[H], rank: int, message: object) -> None:
        match message:
            case Ready():
                slot.ready_ranks += 1
                self._has_started |= slot.ready
            case Broken(text, True):
                raise UsageError(text)
            case Broken(text):
                # Where others have started, it may be a passing fault, such as a peer's death.
                if not self._has_started or slot.failed_starts + 1 >= _MAX_FAILED_STARTS:
                    raise RunError(text)
                self._replace(slot, slot.failed_starts + 1)
            case Gone(preempted):
                self._bury(slot, preempted)
            case Spent() | Leave():
                slot.spent = True
                if slot.job is None:
                    self._replace(slot)
                elif isinstance(message, Leave):
                    slot.handle.send(message)
            case RollCall():
                slot.present += 1
                if slot.failure is not None and slot.present == slot.handle.ranks:
                    self._finish(slot, slot.failure)
            case Event(trial) if slot.job is None or slot.job.trial != trial:
                pass
            case Lost():
                self._events.append(message)
                self._replace(slot)
            case Finished():
                self._collect(slot, rank, message)
            case Event():
                self._events.append(message)

    def _collect(self, slot: _Slot[H], rank: int, event: Finished) -> None:
        if slot.failure is not None:
            return
        slot.results[rank] = event
        if slot.handle.ranks > 1 and event.result.state == "failed":
            # It may be the echo of a peer's death, which deserves a retry. If not, the worker is
            # still spent: the other ranks may be waiting for this one for ever.
            slot.failure, slot.spent = event, True
            slot.handle.send(RollCall())
        elif len(slot.results) == slot.handle.ranks:
            self._finish(slot, slot.results[0])

    def _finish(self, slot: _Slot[H], event: Finished) -> None:
        self._events.append(event)
        remove_if_empty(trial_log(self._setup.logs, event.trial))
        slot.job, slot.results = None, {}
        slot.jobs_done += 1
        if slot.spent or slot.jobs_done == self._setup.workload.settings.recycle_after:
            self._replace(slot)

    def _bury(self, slot: _Slot[H], preempted: bool) -> None:
        failed_starts = 0 if slot.ready or preempted else slot.failed_starts + 1
        cause = self._replace(slot, failed_starts)
        if failed_starts >= _MAX_FAILED_STARTS:
            output = tail(self._setup.logs / f"{slot.name}.log")
            raise RunError(f"The worker {slot.name} {cause} while starting, repeatedly.\n{output}")
        if (job := slot.job) is not None:
            log = tail(trial_log(self._setup.logs, job.trial))
            self._events.append(Lost(job.trial, job.attempt, f"its worker {cause}", preempted, log))

    def _replace(self, slot: _Slot[H], failed_starts: int = 0) -> str:
        place = self._slots.index(slot)
        cause = self._slots.pop(place).handle.end()
        if self._replacing:
            self._slots.insert(place, _Slot(slot.name, self._start(slot.name), failed_starts))
        return cause
