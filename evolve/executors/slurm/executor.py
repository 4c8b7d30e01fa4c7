"""The executor that runs each worker in a Slurm job, for as long as there are trials for it."""

from __future__ import annotations

import itertools
import logging
import math
import time
from contextlib import ExitStack, closing
from dataclasses import replace

from evolve.errors import RunError, UsageError
from evolve.executors.base import Hardware, Setup
from evolve.executors.config import ExecutorSettings
from evolve.executors.events import Checkpointed, Event, Finished, Lost, Started
from evolve.executors.logs import tail
from evolve.executors.node import node_setup
from evolve.executors.pool import Pool
from evolve.executors.process import pack
from evolve.executors.slurm import commands
from evolve.executors.slurm.commands import SlurmError
from evolve.executors.slurm.host import Ending, Order, Welcome, job_log
from evolve.executors.slurm.job_queue import JobQueue, JobState
from evolve.executors.slurm.link import SILENCE_SECONDS, Listener
from evolve.executors.slurm.remote import RemoteWorker, SlurmJob

_log = logging.getLogger("evolve")

_DEFAULT_WORKERS = 4
_IDLE_SECONDS = 15.0
"""How long a job is kept without work, in case the next result brings some."""
_RETRY_SECONDS = 60.0
"""The pause before another job is submitted, after a refusal or repeated failures."""
_MAX_FAILED_JOBS = 3
_TAKEN_AWAY = ("CANCELLED", "PREEMPTED")


class SlurmExecutor(Pool[RemoteWorker]):
    """Keeps up to `workers` Slurm jobs while there is work. A job joins the pool once it runs."""

    @classmethod
    def survey(cls, settings: ExecutorSettings) -> Hardware:
        if missing := commands.missing_programs():
            raise UsageError(
                f"--executor slurm needs Slurm's commands, and {missing[0]} is not on the PATH. "
                "Run evolve on the cluster's login node, perhaps after `module load slurm`."
            )
        if (stream := settings.stream) not in ("auto", "cpu", "gpu"):
            raise UsageError(f"The slurm executor has no {stream} stream. Use cpu or gpu.")
        if stream == "auto":
            stream = "gpu" if commands.has_gpus(settings) else "cpu"
        commands.check_request(commands.job_options(settings, stream))
        place = f" in {settings.slurm.partition}" if settings.slurm.partition else ""
        most = settings.workers or _DEFAULT_WORKERS
        label = f"up to {most} Slurm job{'s' * (most > 1)}{place}"
        return Hardware(stream, label, accelerated=stream == "gpu")

    def __init__(self, setup: Setup, hardware: Hardware) -> None:
        own = {name: getattr(setup.settings, name) for name in ExecutorSettings.model_fields}
        self._settings = ExecutorSettings(**own | {"stream": hardware.stream})
        self._jobs: dict[int, SlurmJob] = {}
        self._numbers = itertools.count()
        self._expected = math.inf
        self._failed_jobs = 0
        self._submit_at = self._greeted_at = 0.0
        self._refusal = self._last_ending = ""
        self._shown_waits: set[str] = set()
        self._placed: dict[int, SlurmJob] = {}
        self._restarted: set[int] = set()
        """The trials that have already used up a job without saving anything."""
        self._resources = ExitStack()
        super().__init__(setup, [])
        with ExitStack() as stack:
            welcome = Welcome(self._settings, stack.enter_context(node_setup(setup, pack(setup))))
            options = commands.job_options(self._settings, hardware.stream)
            queue = JobQueue(setup.folder or setup.logs, setup.logs, options)
            self._queue = stack.enter_context(closing(queue))
            self._listener = stack.enter_context(closing(Listener(queue.ticket, welcome)))
            self._resources = stack.pop_all()

    @property
    def queue(self) -> list[str]:
        waiting: dict[str, list[str]] = {}
        for job in self._jobs.values():
            if job.worker and job.state.id and job.connection is None:
                waiting.setdefault(str(job.state), []).append(job.state.id)
        lines = [
            f"Slurm jobs {', '.join(ids)} are {state}." if ids[1:] else _in_state(ids[0], state)
            for state, ids in waiting.items()
        ]
        return [line for line in (self._last_ending, *lines, self._refusal) if line]

    def expect(self, jobs: float) -> None:
        self._expected = jobs

    def wait(self, timeout: float) -> list[Event]:
        self._admit()
        while not self._queue.news.empty():
            self._hear(*self._queue.news.get())
        self._scale()
        if time.monotonic() - self._greeted_at > SILENCE_SECONDS / 10:
            self._greeted_at = time.monotonic()
            for slot in self._slots:
                slot.handle.send(Order.STAY)
        if not (self._slots or self._events):
            time.sleep(timeout)
        events = [self._account_for(event) for event in super().wait(timeout)]
        self._release_finished()
        return events

    def close(self) -> None:
        with self._resources:
            for slot in self._slots:  # all at once, since the pool waits for each in turn
                slot.handle.send(Order.KILL)
            super().close()
            for job in self._jobs.values():
                self._let_go(job)

    def _start(self, name: str) -> RemoteWorker:
        return RemoteWorker(name, self._job_of(name), self._settings.ranks, self._setup.logs)

    def _can_restart(self, name: str) -> bool:
        return self._replacing and self._job_of(name).ending is None

    def _job_of(self, worker: str) -> SlurmJob:
        return next(job for job in self._jobs.values() if job.worker == worker)

    def _admit(self) -> None:
        """Start a worker in each job that has connected, unless the job is no longer wanted."""
        while not self._listener.arrivals.empty():
            number, connection = self._listener.arrivals.get()
            job = self._jobs.get(number)
            if job is None or job.worker is None or job.connection or not self._replacing:
                connection.close()
            else:
                job.connection = connection
                self._add(job.worker)

    def _release_finished(self) -> None:
        """Let go of the jobs that have no worker any more, and note those whose worker is ready."""
        slots = {slot.name: slot for slot in self._slots}
        for number, job in list(self._jobs.items()):
            if job.worker in slots:
                if slots[job.worker].ready and not job.was_ready:
                    job.was_ready, self._failed_jobs = True, 0
            elif job.worker and job.connection:
                self._let_go(job)
                self._queue.poll_soon()
                if job.state.ended:
                    self._bury_job(number)

    def _let_go(self, job: SlurmJob) -> None:
        """Hang up on a job, which makes it exit, and free its worker's name."""
        job.worker = None
        if job.connection is not None:
            job.connection.close()

    def _hear(self, number: int, news: JobState | SlurmError) -> None:
        if (job := self._jobs.get(number)) is None:
            return
        if isinstance(news, SlurmError):
            if job.connection is None:  # sbatch can time out on a job that was accepted
                del self._jobs[number]
                self._note_refusal(news)
            return
        self._refusal = self._refusal if job.state.id else ""
        job.state = news
        if news.ended and not (job.worker and job.connection):
            self._bury_job(number)
        elif news.name == "PENDING" and news.reason not in {"", *self._shown_waits}:
            self._shown_waits.add(news.reason)
            advice = " It asks for more than is allowed, and may never start." * news.is_stuck
            _log.warning("%s%s", _in_state(news.id, news), advice)

    def _note_refusal(self, error: SlurmError) -> None:
        if not (error.may_pass or any(job.worker for job in self._jobs.values())):
            raise commands.refusal(error)
        self._submit_at = time.monotonic() + _RETRY_SECONDS
        refusal = f"Slurm has refused a job, which will be submitted again: {error}."
        if refusal != self._refusal:
            _log.warning("%s", refusal)
        self._refusal = refusal

    def _bury_job(self, number: int) -> None:
        """Say how a job ended, unless it simply left. Raises RunError if jobs keep failing."""
        job = self._jobs.pop(number)
        if job.was_ready and job.state.name == "COMPLETED":
            return
        message = self._last_ending = f"Slurm job {job.state.id} has ended: {job.state}."
        if not (job.was_ready or job.state.name in _TAKEN_AWAY):
            self._failed_jobs += 1
            message += f" {self._why_no_worker(job)}"
            if self._failed_jobs >= _MAX_FAILED_JOBS:
                if not self._slots:
                    raise RunError(f"{self._failed_jobs} jobs in a row ran no trial. {message}")
                self._submit_at = time.monotonic() + _RETRY_SECONDS * self._failed_jobs
        _log.warning("%s", message)

    def _why_no_worker(self, job: SlurmJob) -> str:
        log = job_log(self._setup.logs, job.state.id)
        if job.state.name == "FAILED" and not log.exists():
            return (
                f"It wrote nothing to {log.parent}, so its node may not see that folder. Give "
                "--out on a file system that the nodes share."
            )
        if job.ending is Ending.TIME_LIMIT:
            return "Its time was up before its worker had started. Raise slurm.time."
        return tail(log).strip() or "No worker had started in it."

    def _scale(self) -> None:
        """Submit a job if trials lack one, and give up the jobs that have long been spare."""
        now, most = time.monotonic(), self._settings.workers or _DEFAULT_WORKERS
        busy = {slot.name for slot in self._slots if slot.jobs}
        held = [(number, job) for number, job in self._jobs.items() if job.worker]
        held.sort(key=lambda pair: (pair[1].worker not in busy, pair[1].connection is None))
        needed = min(len(busy) + self._expected, most) if self._replacing else 0
        for place, (number, job) in enumerate(held):
            if place < needed or job.worker in busy:
                job.needed_at = now
            elif now - job.needed_at > _IDLE_SECONDS * self._replacing:
                self._give_up(number)
        # One at a time, so that Slurm refuses a faulty request only once.
        answered = all(job.state.id or job.connection for _, job in held)
        if len(held) < needed and answered and now >= self._submit_at:
            names = (f"{self._settings.stream}-{n}" for n in itertools.count())
            taken, number = {job.worker for _, job in held}, next(self._numbers)
            self._jobs[number] = SlurmJob(next(name for name in names if name not in taken))
            self._queue.submit(number)

    def _give_up(self, number: int) -> None:
        """End a spare job. One that is running exits by itself, and one that waits is cancelled."""
        job = self._jobs.pop(number)
        for slot in [slot for slot in self._slots if slot.name == job.worker]:
            self._slots.remove(slot)
            slot.handle.end()
        self._let_go(job)
        if job.connection is None:
            self._queue.cancel(number)

    def _account_for(self, event: Event) -> Event:
        """Give a loss its job's reason, and keep a trial from using up one job after another."""
        if isinstance(event, Started):
            self._placed[event.trial] = self._job_of(event.worker)
        ends = isinstance(event, Finished | Lost)
        job = self._placed.pop(event.trial, None) if ends else self._placed.get(event.trial)
        if job and isinstance(event, Finished | Checkpointed):
            job.has_saved = True
            self._restarted.discard(event.trial)
        if not (job and job.ending and isinstance(event, Lost) and event.preempted):
            return event
        cause = f"its Slurm job {job.state.id} {job.ending.value}"
        if job.has_saved or job.ending is Ending.TERMINATED:
            return replace(event, cause=cause)
        if job.ending is Ending.TIME_LIMIT:
            cause += " with nothing saved (raise slurm.time, or save checkpoints)"
        again = event.trial in self._restarted
        self._restarted.add(event.trial)
        return replace(event, cause=cause, preempted=not again)


def _in_state(job_id: str, state: object) -> str:
    return f"Slurm job {job_id} is {state}."
