"""Keep a run's report up to date for `evolve watch`, at a small cost to the run's machine."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any

from evolve.core.trial import Trial
from evolve.errors import EvolveError
from evolve.record.folder import RunFolder
from evolve.record.snapshot import read_snapshot
from evolve.reporting.html.activity import activity
from evolve.reporting.html.contents import contents
from evolve.reporting.html.importance import importance
from evolve.reporting.html.values import text
from evolve.runs.run import Run

_CORE_SHARE = 0.008
"""The share of one core that is spent on rebuilding the report while a controller runs."""
_SAVED_SECONDS = 0.15
"""How many seconds of unused CPU time carry over, so that one slow update delays no other."""
_REFIT_GROWTH = 1.5


class LiveReport:
    """Keeps the report's data current for the run in a folder, which it never writes to."""

    def __init__(self, path: str) -> None:
        """Open the run in the folder `path`, or raise UsageError if there is none."""
        self._folder = RunFolder(path)
        self._lock = threading.Lock()
        self._open()

    def news(self, version: str | None) -> dict[str, Any]:
        """Return the run's `status`, and its whole `report` if that is newer than `version`.

        If the run cannot be read, give only a `problem`. `data` then keeps the last report.
        """
        with self._lock:
            try:
                self._catch_up()
                status = self.data["runs"][0]["status"] = activity(self._run)
            except (EvolveError, OSError) as error:
                if self._folder.holds_run():
                    return {"problem": text(f"The run cannot be read: {error}")}
                return {"problem": text(f"There is no longer a run in {self._folder.path}.")}
            return {"status": status, "report": None if version == self.data["live"] else self.data}

    def _open(self) -> None:
        self._folder.check_readable()
        first_line, self._size = self._journal_mark()
        self._run = Run(self._folder.path)
        self._first_line, self._opening = first_line, uuid.uuid4().hex
        self._fitted: dict[tuple[str, ...], tuple[int, dict[str, Any] | None]] = {}
        self._seen: object = None
        self._due = self._fitting_seconds = 0.0
        self._rebuild()

    def _journal_mark(self) -> tuple[bytes, int]:
        """Read the journal's size and its first line, which holds an id that no other run has."""
        with self._folder.journal.open("rb") as journal:
            return journal.readline(), journal.seek(0, 2)

    def _catch_up(self) -> None:
        first_line, size = self._journal_mark()
        if first_line != self._first_line or size < self._size:
            return self._open()
        self._size = size
        if time.monotonic() >= self._due or not self._folder.is_locked():
            began = time.thread_time() - self._fitting_seconds
            self._rebuild()
            spent = time.thread_time() - self._fitting_seconds - began
            earliest = max(self._due, time.monotonic() - _SAVED_SECONDS / _CORE_SHARE)
            self._due = earliest + spent / _CORE_SHARE
        return None

    def _rebuild(self) -> None:
        running = read_snapshot(self._folder).get("running")
        if (now := (self._size, running, self._folder.is_locked())) != self._seen:
            self._run.refresh()
            names = {"live": uuid.uuid4().hex, "opening": self._opening}
            self.data: dict[str, Any] = contents([self._run], self._importance) | names
            """The page's data. `live` names its version, and `opening` changes with the run."""
            self._seen = now

    def _importance(
        self, trials: Sequence[Trial], metric: str, genes: Sequence[str], maximize: bool
    ) -> dict[str, Any] | None:
        """Return gene importance, refitted for a live run only once it has grown by half."""
        count, found = self._fitted.get((metric, *genes), (0, None))
        if found is None or len(trials) >= _REFIT_GROWTH * count or not self._run.live:
            began = time.thread_time()
            found = importance(trials, metric, genes, maximize)
            self._fitted[metric, *genes] = len(trials), found
            self._fitting_seconds += time.thread_time() - began if found else 0
        return found
