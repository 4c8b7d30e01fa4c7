"""Submits, follows and cancels one controller's Slurm jobs, without ever making it wait."""

from __future__ import annotations

import hashlib
import logging
import os
import queue
import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evolve.executors.slurm import commands
from evolve.executors.slurm.commands import SlurmError
from evolve.executors.slurm.host import job_script

_log = logging.getLogger("evolve")

_SOONEST_POLL_SECONDS, _LATEST_POLL_SECONDS = 2.0, 60.0
"""The pause before `squeue` is run. It is short after a job starts or ends, and then doubles."""
_CLOSE_SECONDS = 15.0
_FORGOTTEN = "no longer listed"
_ENDED = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"),
    *("OUT_OF_MEMORY", "DEADLINE", _FORGOTTEN),
}
_OVER_A_LIMIT = ("PartitionConfig", "PartitionTimeLimit", "BadConstraints", "PerJob")
_CANCEL_AT_END_OF_INPUT = """
read -r _
for pause in 5 30 120 600 0; do
  scancel --user="$1" --name="$2" && exec rm -f "$3"
  sleep $pause
done"""


@dataclass(frozen=True)
class JobState:
    """A job's id, state and reason, as Slurm gives them. The id is empty until it is accepted."""

    id: str = ""
    name: str = "PENDING"
    reason: str = ""

    @property
    def ended(self) -> bool:
        return self.name in _ENDED

    @property
    def is_stuck(self) -> bool:
        """Whether the job is pending because it exceeds a limit that no waiting will lift."""
        return any(sign in self.reason for sign in _OVER_A_LIMIT)

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})" if self.reason else self.name


class JobQueue:
    """Runs Slurm's commands for one controller on a thread, and cancels its jobs when it ends.

    The jobs share a name that no other job has, and every `scancel` is limited to that name.
    """

    def __init__(self, folder: Path, logs: Path, options: Sequence[str]) -> None:
        """Cancel the jobs that the last controller of the run in `folder` may have left."""
        # A copy of the run's folder has another stem, and so leaves the original's jobs alone.
        stem = f"evolve-{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:6]}"
        self._name = f"{stem}-{secrets.token_hex(5)}"
        self.ticket = folder / f".{self._name}"
        """Where the jobs look for their controller. It is deleted once they are cancelled."""
        self.news: queue.SimpleQueue[tuple[int, JobState | SlurmError]] = queue.SimpleQueue()
        """Each change in a job's state, or the refusal to accept it, with the job's number."""
        self._logs = logs
        self._options = [*options, f"--job-name={self._name}", "--output=/dev/null"]
        self._own = [f"--user={os.getuid()}", f"--name={self._name}"]
        self._states: dict[int, JobState] = {}
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._pause, self._poll_at = _LATEST_POLL_SECONDS, time.monotonic()
        self._answering = True
        self._cancellers = [_canceller(t) for t in (*folder.glob(f".{stem}-*"), self.ticket)]
        for earlier in self._cancellers[:-1]:
            _set_off(earlier)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, number: int) -> None:
        """Submit a job, which is known by `number` from now on."""
        self._tasks.put(partial(self._submit, number, job_script(self.ticket, number, self._logs)))

    def cancel(self, number: int) -> None:
        """Cancel a job, and stop following it."""
        self._tasks.put(partial(self._cancel, number))

    def poll_soon(self) -> None:
        """Ask Slurm about the jobs soon, because one of them has changed."""
        self._tasks.put(self._hasten)

    def close(self) -> None:
        """Cancel all the jobs. If Slurm is slow to answer, that goes on in the background."""
        self._tasks.put(None)
        self._thread.join(_CLOSE_SECONDS)
        _set_off(self._cancellers[-1])
        try:
            self._cancellers[-1].wait(_CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            _log.warning("Slurm has not yet cancelled the jobs that are named %s.", self._name)
        for canceller in self._cancellers:
            canceller.poll()

    def _serve(self) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=max(self._poll_at - time.monotonic(), 0))
            except queue.Empty:
                task = self._poll
            if task is None:
                return
            task()

    def _hasten(self) -> None:
        self._pause = _SOONEST_POLL_SECONDS
        self._poll_at = min(self._poll_at, time.monotonic() + self._pause)

    def _submit(self, number: int, script: str) -> None:
        try:
            self._states[number] = JobState(commands.sbatch(script, self._options))
        except SlurmError as error:
            self.news.put((number, error))
        else:
            self.news.put((number, self._states[number]))
            self._hasten()

    def _cancel(self, number: int) -> None:
        if state := self._states.pop(number, None):
            with suppress(SlurmError):  # if the job starts after all, it is turned away
                commands.run("scancel", *self._own, state.id)

    def _poll(self) -> None:
        if self._states and (listed := self._listing()) is not None:
            for number, known in list(self._states.items()):
                state = self._states[number] = listed.get(known.id, JobState(known.id, _FORGOTTEN))
                if state != known:
                    self.news.put((number, state))
                if state.ended:
                    del self._states[number]
        self._pause = min(2 * self._pause, _LATEST_POLL_SECONDS)
        self._poll_at = time.monotonic() + self._pause

    def _listing(self) -> dict[str, JobState] | None:
        """Return the state of each live or recently ended job by id, or None if `squeue` fails."""
        columns = ["--noheader", "--format=%i|%T|%r"]
        try:
            printed = commands.run("squeue", *self._own, "--all", "--states=all", *columns)
        except SlurmError as error:
            if self._answering:
                _log.warning("squeue has failed, and will be tried again: %s.", error)
            self._answering = False
            return None
        self._answering = True
        rows = [line.split("|", 2) for line in printed.splitlines() if line.count("|") >= 2]
        return {job: JobState(job, name, "" if why == "None" else why) for job, name, why in rows}


def _canceller(ticket: Path) -> subprocess.Popen[bytes]:
    """Start a shell that cancels a ticket's jobs once its input closes, as on this one's death."""
    arguments = [str(os.getuid()), ticket.name.removeprefix("."), str(ticket)]
    return subprocess.Popen(
        ["sh", "-c", _CANCEL_AT_END_OF_INPUT, "sh", *arguments],
        env=commands.environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _set_off(canceller: subprocess.Popen[bytes]) -> None:
    assert canceller.stdin is not None
    canceller.stdin.close()
