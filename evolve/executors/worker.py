"""One rank of a worker: asks for jobs over a connection, and runs the trainer on each."""

from __future__ import annotations

import queue
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from evolve.core.job import Job, Placement, Resources, Result
from evolve.errors import EvolveError, UsageError
from evolve.executors.attempt import run_attempt, spoils_the_process, with_blobs
from evolve.executors.base import Setup
from evolve.executors.context import JobContext
from evolve.executors.events import Event, Finished, Lost
from evolve.executors.logs import output_to, separate_threads_output, trial_log
from evolve.executors.messages import Answer, Began, Broken, Limit, Notice
from evolve.executors.pacing import LookAhead, trials_that_fit
from evolve.plugins import resolve

_REVIEW_SECONDS = 0.1
_MOST_AUTO_TRIALS = 8
"""The most trials on a GPU under `auto`. On an H100, four gave most of the gain of eight."""


@dataclass(eq=False)
class _Held:
    context: JobContext
    alone: bool
    stage: Literal["waiting", "training", "storing"] = "waiting"
    warming: threading.Thread | None = None
    company: int = 1
    """The most trials that have trained at once during this one."""


class Worker:
    """Runs the trainer on the jobs that arrive over a connection, on one thread per running trial.

    Another thread listens, so that jobs and stop decisions can arrive at any time.
    """

    def __init__(
        self, connection: Connection, placement: Placement, on_hangup: Callable[[], None] | None
    ) -> None:
        """`on_hangup` ends the worker's process. It is None for a thread, which keeps no logs."""
        self._connection = connection
        self._placement = placement
        self._on_hangup = on_hangup
        self._sending = threading.Lock()
        self._state = threading.RLock()
        self._held: dict[int, _Held] = {}
        self._turns: queue.SimpleQueue[_Held | None] = queue.SimpleQueue()
        self._ready = self._asking = self._leaving = self._spoilt = False

    def serve(self, load_setup: Callable[[], Setup]) -> None:
        """Run jobs until the executor hangs up."""
        try:
            self._setup = load_setup()
            threading.Thread(target=self._listen, daemon=True).start()
            self._prepare()
        except EvolveError as error:
            return self._send(Broken(str(error), isinstance(error, UsageError)))
        except Exception:
            return self._send(Broken(f"A worker could not start:\n{traceback.format_exc()}", False))
        self._send(Notice.READY)
        self._ready = True
        self._review()
        for _ in range(1, self._placement.trials):
            threading.Thread(target=self._take_turns, daemon=True).start()
        return self._take_turns()

    def leave(self) -> None:
        """Give up all jobs, after a checkpoint if the trainer makes them. It does not wait."""
        if not self._leaving:
            self._leaving = True
            threading.Thread(target=self._leave, daemon=True).start()

    def _leave(self) -> None:
        self._send(Notice.LEAVE)
        with self._state:
            self._admit()
            held = list(self._held.values())
        for one in held:
            one.context.leaving = True
            if one.stage == "training" and not one.context.checkpoints:
                self._end(one, _preempted(one.context.job))
        if held:
            time.sleep(self._setup.settings.grace)
        for one in held:
            self._end(one, _preempted(one.context.job))

    def _prepare(self) -> None:
        settings, trainer = self._setup.settings, self._setup.trainer
        if isinstance(trainer, str):
            trainer = resolve("trainer", trainer, {})
        self._trainer: Any = trainer() if isinstance(trainer, type) else trainer
        self._limit = settings.fixed_trials_per_device
        self._measures_room = settings.trials_per_device == "auto" and self._gains_from_sharing()
        most = _MOST_AUTO_TRIALS if self._measures_room else self._limit
        self._placement = replace(self._placement, trials=most)
        self._output: Callable[[Path], AbstractContextManager[None]] = lambda _: nullcontext()
        if self._on_hangup is not None:
            self._output = separate_threads_output() if most > 1 else output_to
        if self._placement.trials > 1 and not hasattr(self._trainer, "has_room"):
            raise UsageError(
                "This trainer runs one trial at a time, so it cannot have --trials-per-device "
                f"{settings.trials_per_device}. Use more --workers, which share a GPU."
            )
        if hasattr(self._trainer, "prepare"):
            self._trainer.prepare(self._setup.workload, self._placement)
        self._warm_up = getattr(self._trainer, "warm_up", None)
        self._look_ahead = LookAhead(settings.look_ahead, self._warm_up is not None)

    def _gains_from_sharing(self) -> bool:
        """Tell whether `trials_per_device=auto` means more than one trial for this trainer."""
        if not hasattr(self._trainer, "has_room") or self._placement.ranks > 1:
            return False
        if hasattr(self._trainer, "gains_from_sharing"):
            return bool(self._trainer.gains_from_sharing(self._setup.workload, self._placement))
        return self._placement.stream == "gpu"

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError):  # the listener deals with a hang-up
            self._connection.send(message)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self._connection.poll(_REVIEW_SECONDS if self._held else 1):
                    with self._state:
                        self._receive(self._connection.recv())
                self._review()
        if self._on_hangup is not None:
            self._on_hangup()
        self._leaving = True
        for one in list(self._held.values()):
            one.context.hear(stop=True)
        for _ in range(self._placement.trials):
            self._turns.put(None)

    def _receive(self, message: object) -> None:
        match message:
            case Job(resources=Resources(alone=alone)) as job:
                context = JobContext(job, self._setup, self._placement, self._send)
                self._held[job.trial] = held = _Held(context, alone)
                self._asking = False
                self._admit()
                if held in self._at("waiting") and not alone:
                    self._get_ready(held)
            case Answer(trial, stop) if trial in self._held:
                held = self._held[trial]
                held.context.hear(stop)
                if stop and held.stage == "waiting":
                    self._end(held, _preempted(held.context.job))
            case Notice.LEAVE:
                self.leave()
            case Notice.ROLL_CALL:
                self._send(message)

    def _get_ready(self, held: _Held) -> None:
        def warm_up() -> None:
            # Whatever goes wrong here does so again in training, where it is recorded.
            with suppress(Exception), held.context.pace.preparing():
                self._trainer.warm_up(held.context.job)

        held.context.prefetch()
        if self._warm_up is not None:
            held.warming = threading.Thread(target=warm_up, daemon=True)
            held.warming.start()

    def _at(self, stage: str) -> list[_Held]:
        return [one for one in self._held.values() if one.stage == stage]

    def _admit(self) -> None:
        """Start the waiting jobs in order, as far as there is room."""
        for held in self._at("waiting"):
            if self._leaving or self._spoilt:  # another worker takes it
                del self._held[held.context.job.trial]
                self._send(_preempted(held.context.job))
                continue
            training = self._at("training")
            others = training + self._at("storing")
            if len(training) >= self._limit or (
                others and any(one.alone for one in (held, *others))
            ):
                return
            held.stage = "training"
            for one in (held, *training):
                one.company = max(one.company, len(training) + 1)
            held.context.pace.began, held.context.pace.ahead = time.monotonic(), self._look_ahead.on
            self._turns.put(held)

    def _review(self) -> None:
        """Start the waiting jobs that fit, and ask the executor for another if there is room."""
        with self._state:
            if not self._ready:
                return
            paces = [one.context.pace for one in self._at("training")]
            if self._measures_room:
                fitting = trials_that_fit(self._placement.trials, self._trainer.has_room, paces)
                if fitting is not None and fitting != self._limit:
                    self._limit = fitting
                    self._send(Limit(fitting))
            self._admit()
            if self._asking or self._leaving or any(one.alone for one in self._held.values()):
                return
            limit, count = self._limit, len(self._held)
            ending = sum(map(self._look_ahead.due, paces))
            ending += len(self._at("storing")) * self._look_ahead.on
            room = min(limit + ending, limit * self._look_ahead.most_held)
            if count < room and self._placement.rank == 0:
                self._asking = True
                self._send(Notice.WANTED)

    def _take_turns(self) -> None:
        while (held := self._turns.get()) is not None:
            self._train(held)

    def _train(self, held: _Held) -> None:
        context, job = held.context, held.context.job
        if self._placement.rank == 0:
            self._send(Began(job.trial))
        if held.warming is not None:
            held.warming.join()
        log = trial_log(self._setup.logs, job.trial)
        result = run_attempt(self._trainer, context, log, self._output(log))
        context.pace.ended = time.monotonic()
        if result is not None and spoils_the_process(result):
            self._spoilt = True
            self._send(Notice.SPENT)
        with self._state:
            held.stage = "storing"
        self._review()
        context.when_stored(lambda: self._end(held, _ending(held, result)))

    def _end(self, held: _Held, event: Event) -> None:
        with self._state:
            if self._held.get(event.trial) is not held:
                return
            del self._held[event.trial]
            if isinstance(event, Finished) and event.result.state == "complete":
                self._look_ahead.learn(held.context.pace)
            self._send(event)
            self._review()


def _ending(held: _Held, result: Result | None) -> Event:
    job = held.context.job
    # The signal that preempts a worker also reaches the trial's own processes, and may kill them.
    if result is None or (held.context.leaving and result.state == "failed"):
        return _preempted(job)
    if held.company > 1 and spoils_the_process(result):
        cause = f"it failed beside other trials ({result.error})"
        return Lost(job.trial, job.attempt, cause, preempted=True, alone=True)
    if held.context.placement.trials > 1:
        details = {**result.outcome.details, "trials_at_once": held.company}
        result = replace(result, outcome=replace(result.outcome, details=details))
    return Finished(job.trial, job.attempt, with_blobs(result, held.context), held.context.unstored)


def _preempted(job: Job) -> Lost:
    return Lost(job.trial, job.attempt, "its worker was preempted", preempted=True)
