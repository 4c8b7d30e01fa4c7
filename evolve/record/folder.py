"""The run folder: its files, its format version, and the lock that admits one controller."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from evolve.errors import RunError, UsageError
from evolve.files.atomic import write_atomically
from evolve.files.lock import is_held, is_lost, take_lock

FORMAT = 1
MARKER = "evolve.json"


def check_format(marker: bytes, file: object, run: object) -> None:
    """Raise UsageError unless a marker file's content names a format that this version reads."""
    try:
        version = int(json.loads(marker)["format"])
    except (ValueError, KeyError, TypeError):
        raise UsageError(
            f"{file} is missing or damaged. Copy the whole run folder, or if this "
            f'version of evolve wrote the run, write {{"format": {FORMAT}}} to that file.'
        ) from None
    if version > FORMAT:
        raise UsageError(
            f"The run in {run} has format {version}, and this evolve reads up to "
            f"{FORMAT}. Upgrade evolve."
        )


class RunFolder:
    """The paths and lock of a run's folder, which holds no path to itself and so can be moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.marker = self.path / MARKER
        self.journal = self.path / "study.journal"
        self.logs = self.path / "logs"
        self.requests = self.path / "requests"
        self.status = self.path / "status.json"

    def holds_run(self) -> bool:
        """Whether a run was created here. The journal is the last thing that creation writes."""
        return self.journal.is_file()

    def is_locked(self) -> bool:
        """Return whether a controller holds the folder's lock, without disturbing the lock."""
        return is_held(self.path / ".lock")

    def check_readable(self) -> None:
        """Raise UsageError unless there is a run here, in a format that this version reads."""
        if not self.holds_run():
            inner = sorted(path.parent for path in self.path.glob(f"*/{self.journal.name}"))
            hint = f"Did you mean {inner[-1]}?" if inner else "Give a search's --out folder."
            raise UsageError(f"There is no run in {self.path}. {hint}")
        try:
            marker = self.marker.read_bytes()
        except OSError:
            marker = b""
        check_format(marker, self.marker, self.path)

    def check_free(self) -> None:
        """Raise UsageError if a new run here would overwrite anything."""
        if self.holds_run():
            raise UsageError(
                f"{self.path} already holds a run. Add --resume to continue it, "
                "or choose another --out."
            )
        for taken in (self.logs, self.path / "blobs"):
            if taken.exists() and not self.marker.exists():
                raise UsageError(f"{taken} exists and is not a run's. Choose another --out.")

    def stamp(self) -> None:
        """Mark the folder as a new run's. Raises UsageError if that would overwrite anything."""
        self.check_free()
        self.mark()

    def mark(self) -> None:
        """Write the marker file, which holds the version of the run format."""
        write_atomically(self.marker, json.dumps({"format": FORMAT}).encode() + b"\n")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, creating the folder if needed. A kill releases the lock."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = take_lock(self.path / ".lock")
        except filelock.Timeout:
            raise UsageError(
                f"Another controller is running the search in {self.path}. Stop it first with "
                f"evolve stop, or see how it is doing with: evolve status {self.path}"
            ) from None
        except OSError as error:
            raise UsageError(
                f"Cannot write a run to {self.path}: {error.strerror}. Choose another --out."
            ) from None
        try:
            yield
        finally:
            self._lock.release()

    def check_held(self) -> None:
        """While `locked`, raise RunError if another controller may have taken the folder over."""
        if is_lost(self._lock):
            raise RunError(
                f"This controller has lost its lock on {self.path}, so it has stopped. Unless "
                "another has taken the search over, resume it."
            )
