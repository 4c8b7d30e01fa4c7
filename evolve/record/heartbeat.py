"""Heartbeat files in a bucket, which ensure that a run has only one controller on any machine."""

from __future__ import annotations

import json
import logging
import os
import re
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass

import psutil

from evolve.blobs.gcs import MissingError, Prefix
from evolve.errors import UsageError
from evolve.record.folder import FORMAT

_log = logging.getLogger("evolve")

_LOOK_SECONDS = 0.5


@dataclass(frozen=True)
class Beat:
    """A controller's latest heartbeat. It is presumed dead `lasts` seconds after time `at`."""

    host: str
    pid: int
    at: float
    lasts: float

    def remaining(self) -> float:
        """Return the seconds until the controller is presumed dead, and at most `lasts`."""
        if self.host == socket.gethostname() and not _is_running(self.pid):
            return 0.0
        return min(self.lasts, self.at + self.lasts - time.time())


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return psutil.pid_exists(pid)


def _claims(run: Prefix) -> list[tuple[int, str]]:
    """List the term (sequence number) and heartbeat file of each of a run's controllers."""
    matches = (re.fullmatch(r"(\d+)-\w+\.json", name) for name in (run / "heartbeats").names())
    return sorted((int(match[1]), match[0]) for match in matches if match)


def _read(run: Prefix, name: str) -> Beat | None:
    with suppress(MissingError, ValueError, KeyError, TypeError):
        said = json.loads((run / "heartbeats").read(name))
        return Beat(str(said["host"]), int(said["pid"]), float(said["at"]), float(said["lasts"]))
    return None


def _taken(run: Prefix, by: str) -> UsageError:
    return UsageError(
        f"Another controller is running the search in {run} ({by}). Stop it first, or watch it "
        f"with: evolve leaderboard {run}"
    )


def await_silence(run: Prefix) -> int:
    """Wait for the last controller to be gone and return its term. Raise UsageError if alive."""
    claims = _claims(run)
    last = claims[-1][0] if claims else 0
    for name in (name for term, name in claims if term == last):
        seen = _read(run, name)
        if seen is None or (remaining := seen.remaining()) <= 0:
            continue
        who = f"process {seen.pid} on {seen.host}"
        _log.warning("Waiting up to %.0f s to see whether %s is still running.", remaining, who)
        deadline = time.monotonic() + remaining
        while time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
            if (now := _read(run, name)) is None or now.remaining() <= 0:
                break
            if now != seen:
                raise _taken(run, who)
    return last


class Heartbeat:
    """A controller's claim on a run in a bucket. It holds until one with a later term appears."""

    def __init__(self, run: Prefix, term: int, every: float) -> None:
        """Claim the run as controller number `term`. Raises UsageError if another just did."""
        self.term = term
        self._name = f"{term:04}-{uuid.uuid4().hex[:8]}.json"
        self._lasts = 3 * every + 30
        self._write(run, self._lasts)
        if any(other >= term and name != self._name for other, name in _claims(run)):
            (run / "heartbeats").delete(self._name)
            raise _taken(run, "it has just started")

    def beat(self, run: Prefix) -> bool:
        """Write a heartbeat, and return whether this controller still has the run."""
        self._write(run, self._lasts)
        return all(term <= self.term for term, _ in _claims(run))

    def release(self, run: Prefix) -> None:
        """Expire the heartbeat, so that the next controller can start without waiting."""
        self._write(run, 0)

    def _write(self, run: Prefix, lasts: float) -> None:
        beat = Beat(socket.gethostname(), os.getpid(), time.time(), lasts)
        content = json.dumps({"format": FORMAT, **asdict(beat)})
        (run / "heartbeats").write(self._name, content.encode())
