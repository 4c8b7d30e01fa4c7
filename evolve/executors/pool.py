"""A pool of workers, each with its own connections, so that one's death harms no other."""

from __future__ import annotations

import logging
import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from evolve.core.job import Job
from evolve.errors import RunError, UsageError
from evolve.executors.base import Executor, Setup
from evolve.executors.events import Event, Finished, Lost, Started
from evolve.executors.handle import Handle
from evolve.executors.logs import LogMasker, remove_if_empty, tail, trial_log
from evolve.executors.messages import Answer, Began, Broken, Gone, Limit, Notice
from evolve.files.secrets import without_secrets

_log = logging.getLogger("evolve")

_MAX_FAILED_STARTS = 3
_STOP_SECONDS = 5.0
"""How long a killed trial that shares its worker with others has to stop by itself."""

H = TypeVar("H", bound=Handle)


@dataclass
class _Assigned:
    """A job that a worker holds."""

    job: Job
    results: dict[int, Finished] = field(default_factory=dict)
    killed_at: float | None = None


@dataclass(eq=False)
class _Slot(Generic[H]):
    name: str
    handle: H
    failed_starts: int = 0
    ready_ranks: int = 0
    wanting: bool = False
    limit: int | None = None
    jobs: dict[int, _Assigned] = field(default_factory=dict)
    failure: Finished | None = None
    """The first failure of a rank, held back until all ranks have shown that they are alive."""
    present: int = 0
    jobs_given: int = 0
    spent: bool = False
    leaving: bool = False

    @property
    def ready(self) -> bool:
        return self.ready_ranks == self.handle.ranks

    @property
    def open(self) -> bool:
        """Whether the worker can take a job: it has asked, and no result is still arriving."""
        ending = any(0 in given.results for given in self.jobs.values())
        return self.ready and self.wanting and not (self.spent or ending)

    @property
    def living(self) -> list[Job]:
        return [given.job for given in self.jobs.values() if given.killed_at is None]


class Pool(Executor, Generic[H]):
    """An executor that keeps its workers running, replacing those that die or ask to be."""

    def __init__(self, setup: Setup, names: Sequence[str]) -> None:
        self._setup = setup
        self._events: list[Event] = []
        self._slots: list[_Slot[H]] = []
        self._alone: set[int] = set()
        self._has_started = False
        self._replacing = True
        self._masker = LogMasker()
        self._written_logs: set[Path] = set()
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

    def _can_restart(self, name: str) -> bool:
        """Tell whether the named worker, which has just ended, should be started again."""
        return self._replacing

    def _add(self, name: str) -> None:
        self._written_logs.add(self._setup.logs / f"{name}.log")
        self._slots.append(_Slot(name, self._start(name)))

    @property
    def workers(self) -> list[str]:
        return [slot.name for slot in self._slots]

    @property
    def slots(self) -> int:
        fixed = self._setup.settings.fixed_trials_per_device
        return max(sum(slot.limit or fixed for slot in self._slots), 1)

    @property
    def capacity(self) -> int:
        return sum(slot.open for slot in self._slots)

    def submit(self, job: Job) -> None:
        slot = min((slot for slot in self._slots if slot.open), key=lambda slot: len(slot.jobs))
        slot.jobs[job.trial], slot.wanting = _Assigned(job), False
        self._written_logs.add(trial_log(self._setup.logs, job.trial))
        slot.jobs_given += 1
        slot.spent = slot.jobs_given == self._setup.settings.recycle_after
        alone = job.resources.alone or bool(job.resources.threads) or job.trial in self._alone
        slot.handle.send(replace(job, resources=replace(job.resources, alone=alone)))

    def wait(self, timeout: float) -> list[Event]:
        slots = {slot.handle: slot for slot in self._slots}
        if slots:
            kind = type(self._slots[0].handle)
            for handle, rank, message in kind.listen(list(slots), 0 if self._events else timeout):
                if slots[handle] in self._slots:
                    self._receive(slots[handle], rank, message)
        for slot in list(self._slots):
            self._end_hung(slot)
        running = [trial for slot in self._slots for trial in slot.jobs]
        for trial in {*running, *(event.trial for event in self._events)}:
            self._masker.mask(trial_log(self._setup.logs, trial))
        events, self._events = self._events, []
        return events

    def answer(self, trial: int, stop: bool) -> None:
        if slot := self._holding(trial):
            slot.handle.send(Answer(trial, stop))

    def kill(self, trial: int) -> str:
        if slot := self._holding(trial):
            slot.jobs[trial].killed_at = time.monotonic()
            if slot.living:  # ask first, to spare the other trials on this worker
                slot.handle.send(Answer(trial, stop=True))
            else:
                self._replace(slot)
        self._events = [event for event in self._events if event.trial != trial]
        self._masker.mask(log := trial_log(self._setup.logs, trial))
        return tail(log)

    def preempt(self) -> None:
        self._replacing = False
        for slot in self._slots:
            if slot.jobs:
                self._dismiss(slot)

    def close(self) -> None:
        while self._slots:
            self._slots.pop().handle.end()
        for log in self._written_logs:
            self._masker.mask(log)
        for log in self._setup.logs.glob("*.log"):
            remove_if_empty(log)

    def _holding(self, trial: int) -> _Slot[H] | None:
        return next((slot for slot in self._slots if trial in slot.jobs), None)

    def _receive(self, slot: _Slot[H], rank: int, message: object) -> None:
        given = slot.jobs.get(getattr(message, "trial", -1))
        match message:
            case Notice.READY:
                slot.ready_ranks += 1
                self._has_started |= slot.ready
            case Notice.WANTED:
                slot.wanting = True
            case Limit(jobs):
                slot.limit = jobs
            case Broken(text, True):
                raise UsageError(without_secrets(text))
            case Broken(text):
                # Where others have started, it may be a passing fault, such as a peer's death.
                if not self._has_started:
                    raise RunError(without_secrets(text))
                self._start_again(slot, without_secrets(text))
            case Gone(preempted):
                self._bury(slot, preempted)
            case Notice.SPENT:
                slot.spent = True
                self._retire(slot)
            case Notice.LEAVE:
                self._dismiss(slot)
                self._retire(slot)
            case Notice.ROLL_CALL:
                slot.present += 1
                if slot.failure is not None and slot.present == slot.handle.ranks:
                    self._release(slot, slot.failure, whole_worker=True)
            case _ if given is None:
                pass
            case Lost():  # another rank may have begun the job, and would wait for this one
                self._release(slot, message, whole_worker=slot.handle.ranks > 1)
            case Finished():
                self._collect(slot, given, rank, message)
            case Began(trial) if given.killed_at is None:
                self._events.append(Started(trial, given.job.attempt, slot.name))
            case Event() if given.killed_at is None:
                self._events.append(message)

    def _collect(self, slot: _Slot[H], given: _Assigned, rank: int, event: Finished) -> None:
        given.results[rank] = event
        if slot.handle.ranks > 1 and event.result.state == "failed":
            # A peer's death may have caused the failure, which deserves a retry. Either way the
            # worker is replaced, since the other ranks may be waiting for this one for ever.
            if slot.failure is None:
                slot.failure, slot.spent = event, True
                slot.handle.send(Notice.ROLL_CALL)
        elif len(given.results) == slot.handle.ranks and (
            slot.failure is None or slot.failure.trial != event.trial
        ):
            self._release(slot, given.results[0])

    def _release(self, slot: _Slot[H], event: Finished | Lost, whole_worker: bool = False) -> None:
        """Report a job's final event and free its slot. `whole_worker` replaces the worker too."""
        if slot.jobs.pop(event.trial).killed_at is None:
            self._announce(event)
        remove_if_empty(trial_log(self._setup.logs, event.trial))
        if whole_worker:
            self._evict(slot)
        else:
            self._retire(slot)

    def _announce(self, event: Finished | Lost) -> None:
        self._events.append(event)
        if isinstance(event, Lost) and event.alone:
            self._alone.add(event.trial)

    def _retire(self, slot: _Slot[H]) -> None:
        if slot.spent and not slot.living:
            self._replace(slot)

    def _dismiss(self, slot: _Slot[H]) -> None:
        if not slot.leaving:
            slot.spent = slot.leaving = True
            slot.handle.send(Notice.LEAVE)

    def _end_hung(self, slot: _Slot[H]) -> None:
        """Replace a worker whose killed trial has not stopped, after its others checkpoint."""
        killed = [given.killed_at for given in slot.jobs.values() if given.killed_at is not None]
        late = time.monotonic() - min(killed) - _STOP_SECONDS if killed else -1
        if late > self._setup.settings.grace:
            self._evict(slot)
        elif late > 0:
            self._dismiss(slot)
            self._retire(slot)

    def _evict(self, slot: _Slot[H]) -> None:
        self._replace(slot)
        for job in slot.living:
            self._announce(Lost(job.trial, job.attempt, "its worker was replaced", preempted=True))

    def _bury(self, slot: _Slot[H], preempted: bool) -> None:
        if not (slot.ready or preempted):
            return self._start_again(slot)
        cause, crowded = f"its worker {self._replace(slot)}", len(slot.jobs) > 1 and not preempted
        for job in slot.living:
            log = tail(trial_log(self._setup.logs, job.trial))
            self._announce(Lost(job.trial, job.attempt, cause, preempted or crowded, log, crowded))
        return None

    def _start_again(self, slot: _Slot[H], message: str | None = None) -> None:
        """Restart a worker that failed to start. After three failures, drop it or raise."""
        if slot.failed_starts + 1 < _MAX_FAILED_STARTS:
            self._replace(slot, slot.failed_starts + 1)
            return
        self._slots.remove(slot)
        cause, output = slot.handle.end(), tail(self._setup.logs / f"{slot.name}.log")
        message = message or f"The worker {slot.name} {cause} while starting, repeatedly.\n{output}"
        if not (self._has_started and self._slots):
            raise RunError(message)
        _log.warning("The run goes on without the worker %s. %s", slot.name, message)

    def _replace(self, slot: _Slot[H], failed_starts: int = 0) -> str:
        place = self._slots.index(slot)
        cause = self._slots.pop(place).handle.end()
        if self._can_restart(slot.name):
            self._slots.insert(place, _Slot(slot.name, self._start(slot.name), failed_starts))
        return cause
