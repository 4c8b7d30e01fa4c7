"""Each trial's output, in a file of its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_TAIL_BYTES = 4000


def trial_log(logs: Path, trial: int) -> Path:
    """The file that all of a trial's attempts append to."""
    return logs / f"trial-{trial}.log"


def tail(path: Path) -> str:
    """The end of a log, or nothing if there is none."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def remove_if_empty(path: Path) -> None:
    """Spare a long run thousands of empty files."""
    if path.exists() and path.stat().st_size == 0:
        path.unlink(missing_ok=True)


class LogReader:
    """Follows a folder of logs, for a worker that cannot write to the run's."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._read: dict[Path, int] = {}

    def fresh(self) -> dict[str, bytes]:
        """What each log has gained since the last call, by file name."""
        output = {}
        for path in self._logs.glob("*.log"):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                if gained := file.read():
                    output[path.name], self._read[path] = gained, file.tell()
        return output

    def discard(self, path: Path) -> None:
        """Delete a log that has been read to its end."""
        path.unlink(missing_ok=True)
        self._read.pop(path, None)


def append_output(logs: Path, output: Mapping[str, bytes]) -> None:
    """Add what a LogReader gave to the run's logs."""
    for name, gained in output.items():
        with (logs / name).open("ab") as file:
            file.write(gained)


@contextmanager
def output_to(path: Path) -> Iterator[None]:
    """Send this process's output to `path`, that of C libraries and child processes included."""

    def point(descriptors: list[int]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        for standard, descriptor in enumerate(descriptors, start=1):
            os.dup2(descriptor, standard)

    saved = [os.dup(1), os.dup(2)]
    with path.open("ab") as file:
        point([file.fileno()] * 2)
    try:
        yield
    finally:
        point(saved)
        for descriptor in saved:
            os.close(descriptor)
