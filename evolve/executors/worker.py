"""One rank of a worker: takes jobs from a connection and runs the trainer on each."""

from __future__ import annotations

import json
import queue
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from evolve.core.job import Job, Outcome, Placement, Preempted, Result
from evolve.errors import EvolveError, UsageError
from evolve.executors.base import Setup
from evolve.executors.context import JobContext, as_numbers
from evolve.executors.events import Event, Finished, Lost
from evolve.executors.logs import output_to, tail, trial_log
from evolve.executors.messages import Answer, Broken, Leave, Ready, RollCall
from evolve.plugins import resolve


class Worker:
    """Trains on the calling thread, while another listens so that answers arrive at any time."""

    def __init__(
        self, connection: Connection, placement: Placement, on_hangup: Callable[[], None] | None
    ) -> None:
        """`on_hangup` ends the process. Without it the worker is a thread, and captures no logs."""
        self._connection = connection
        self._placement = placement
        self._on_hangup = on_hangup
        self._sending = threading.Lock()
        self._jobs: queue.SimpleQueue[JobContext | None] = queue.SimpleQueue()
        self._context: JobContext | None = None
        self._leaving = False

    def serve(self, load_setup: Callable[[], Setup]) -> None:
        """Run jobs until the executor hangs up."""
        try:
            self._setup = load_setup()
            threading.Thread(target=self._listen, daemon=True).start()
            trainer = self._prepare()
        except EvolveError as error:
            return self._send(Broken(str(error), isinstance(error, UsageError)))
        except Exception:
            return self._send(Broken(f"A worker could not start:\n{traceback.format_exc()}", False))
        self._send(Ready())
        while (context := self._jobs.get()) is not None:
            self._send(self._attempt(trainer, context))
        return None

    def leave(self) -> None:
        """Give up the job, after a checkpoint if the trainer makes them. It does not wait."""
        if not self._leaving:
            self._leaving = True
            threading.Thread(target=self._leave, daemon=True).start()

    def _leave(self) -> None:
        self._send(Leave())
        if (context := self._context) is not None:
            context.leaving = True
            if context.checkpoints:
                time.sleep(context.workload.settings.grace)
            self._send(_preempted(context.job))

    def _prepare(self) -> Any:
        trainer = self._setup.trainer
        if isinstance(trainer, str):
            trainer = resolve("trainer", trainer, {})
        if isinstance(trainer, type):
            trainer = trainer()
        if hasattr(trainer, "prepare"):
            trainer.prepare(self._setup.workload, self._placement)
        return trainer

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError):  # the listener deals with a hang-up
            self._connection.send(message)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                match message := self._connection.recv():
                    case Job():
                        self._context = JobContext(
                            message, self._setup, self._placement, self._send
                        )
                        self._jobs.put(self._context)
                        if self._leaving:  # the job and the notice crossed
                            self._send(_preempted(message))
                    case Answer(trial, stop) if self._context and self._context.job.trial == trial:
                        self._context.hear(stop)
                    case Leave():
                        self.leave()
                    case RollCall():
                        self._send(message)
        if self._on_hangup is not None:
            self._on_hangup()
        if self._context is not None:
            self._context.hear(stop=True)
        self._jobs.put(None)

    def _attempt(self, trainer: Any, context: JobContext) -> Event:
        job = context.job
        log = trial_log(self._setup.logs, job.trial)
        try:
            with output_to(log) if self._on_hangup else nullcontext():
                outcome = _train(trainer, context)
            result = Result("pruned" if context.should_stop else "complete", outcome)
        except Preempted:
            return _preempted(job)
        except (Exception, SystemExit) as error:
            with suppress(OSError), log.open("a") as file:
                traceback.print_exc(file=file)
            cause = _cause(error)
            if cause.startswith("out of memory"):
                context.recycle()  # what the allocator holds after that cannot be trusted
            result = Result("failed", error=cause, log=tail(log))
        if context.blob_errors:
            details = {**result.outcome.details, "blob_errors": context.blob_errors}
            result = replace(result, outcome=replace(result.outcome, details=details))
        origins = {job.checkpoint, *job.start.blobs.values()} if job.start else set()
        result = replace(
            result,
            blobs=context.saved,
            started_from_donor=bool(origins & context.loaded),
        )
        return Finished(job.trial, job.attempt, result)


def _preempted(job: Job) -> Lost:
    return Lost(job.trial, job.attempt, "its worker was preempted", preempted=True)


def _train(trainer: Any, context: JobContext) -> Outcome:
    job = context.job
    if job.rehearsal:
        rehearse = getattr(trainer, "rehearse", None)
        return Outcome({"seconds": rehearse(job, context)} if rehearse else {})
    returned = getattr(trainer, "train", trainer)(job, context)
    if returned is None or isinstance(returned, Mapping):
        returned = Outcome(returned or {})
    if not isinstance(returned, Outcome):
        raise TypeError(f"the trainer returned {returned!r:.80}, not a dict of metrics")
    details = json.loads(json.dumps(returned.details, default=str))
    return replace(returned, metrics=as_numbers(returned.metrics), details=details)


def _cause(error: BaseException) -> str:
    message = str(error).strip()[:1000]
    if isinstance(error, EvolveError):
        return message
    cause = f"{type(error).__name__}: {message}".rstrip(": ")
    signs = ("memoryerror", "out of memory", "can't allocate memory", "resource_exhausted")
    if isinstance(error, MemoryError) or any(sign in cause.lower() for sign in signs):
        return f"out of memory; try a smaller --batch-size or fewer --workers ({cause})"
    return cause
