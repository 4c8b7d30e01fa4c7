"""Keeps a copy of a running search's record in its bucket."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from evolve.blobs.gcs import Prefix
from evolve.core.job import BlobError
from evolve.errors import RunError
from evolve.record.folder import MARKER, RunFolder
from evolve.record.heartbeat import Heartbeat, await_silence
from evolve.record.remote import catch_up
from evolve.record.segments import SegmentWriter, list_segments, read_segments

_log = logging.getLogger("evolve")


class Mirror:
    """A context manager that claims a run in a bucket and keeps uploading its record there.

    It uploads on its own thread, so a slow or unreachable bucket does not delay the search.
    """

    def __init__(self, folder: RunFolder, run: Prefix, every: float) -> None:
        """Prepare to upload `every` so many seconds. `folder` must be locked, its journal whole."""
        self.run = run
        self.caught_up = False
        """Whether entering replaced the journal with the bucket's newer one, to be reopened."""
        self._folder = folder
        self._every = every
        self._waiting: deque[Callable[[], object]] = deque()
        self._closing = threading.Event()
        self._superseded = False

    def __enter__(self) -> Self:
        """Claim the run and mirror it. Raises UsageError if another controller has it."""
        with self.run.explained() as run, ExitStack() as stack:
            terms = [segment.term for segment in list_segments(run / "record")]
            last = max([*terms, await_silence(run)])
            self._heartbeat = Heartbeat(run, last + 1, self._every)
            stack.callback(self._release)
            # Read only now, for until the claim the last controller was free to delete blobs.
            try:
                mirrored = read_segments(run / "record", list_segments(run / "record"))
            except RunError:
                _log.warning("The record in %s was damaged, and is mirrored afresh.", run)
            else:
                self.caught_up = catch_up(self._folder, mirrored, self.run)
            # Held open, so that even if the folder is deleted its last lines get mirrored.
            journal = stack.enter_context(self._folder.journal.open("rb"))
            self._writer = SegmentWriter(self._heartbeat.term, journal.fileno())
            run.write(MARKER, self._folder.marker.read_bytes())
            self._writer.upload(run / "record")
            self._undo = stack.pop_all()
        self._thread = threading.Thread(target=self._follow, name="evolve-mirror", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._undo:
            self._closing.set()
            self._thread.join()
            try:
                self._sync(self.run)
            except BlobError as error:
                _log.warning(
                    "The record in the bucket is behind: %s. To bring it up to date: "
                    "evolve resume %s",
                    error,
                    self._folder.path,
                )

    def after_upload(self, action: Callable[[], object]) -> None:
        """Call `action` after the journal as it is now has been uploaded, if it ever is."""
        self._waiting.append(action)

    def check(self) -> None:
        """Raise RunError if another controller has taken the run over."""
        if self._superseded:
            raise RunError(
                "This controller was silent for so long that another has taken the search over, so "
                f"it has stopped. Watch the search with: evolve leaderboard {self.run}"
            )

    def _follow(self) -> None:
        failing = False
        while not self._closing.wait(0 if failing else self._every):
            try:
                self._sync(self.run.within(self._every))
            except (BlobError, OSError) as error:
                if not failing:
                    _log.warning("The search goes on, but its mirror falls behind: %s.", error)
                failing = not self._closing.wait(min(self._every, 1.0))
            else:
                if failing:
                    _log.warning("The record in the bucket has caught up.")
                failing = False

    def _sync(self, run: Prefix) -> None:
        if self._superseded:
            return
        covered = len(self._waiting)
        self._writer.upload(run / "record")
        # Upload first, so a controller that claims the run unnoticed reads this upload.
        if not self._heartbeat.beat(run):
            self._superseded = True
            return
        for _ in range(covered):
            self._waiting.popleft()()

    def _release(self) -> None:
        with suppress(BlobError):  # then the heartbeat runs out by itself
            self._heartbeat.release(self.run.within(3.0))
