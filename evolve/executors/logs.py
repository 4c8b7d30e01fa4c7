"""Captures each trial's output in its own log file, and masks secrets in it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from evolve.files.secrets import bytes_without_secrets

_TAIL_BYTES = 4000
_CHUNK_BYTES = 1 << 22
_LONGEST_SECRET = 4096
"""How many bytes before a read are also scanned, so that a secret on the boundary is masked."""


def trial_log(logs: Path, trial: int) -> Path:
    """Return the file that all of a trial's attempts append to."""
    return logs / f"trial-{trial}.log"


def tail(path: Path) -> str:
    """Read the end of a log, with secrets masked. A missing log reads as empty."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES - _LONGEST_SECRET))
            return bytes_without_secrets(file.read())[-_TAIL_BYTES:].decode(errors="replace")
    except OSError:
        return ""


class LogMasker:
    """Overwrites the secrets in log files, which trials and C libraries write to directly.

    The masked text has the same length, so writers may go on appending meanwhile.
    """

    def __init__(self) -> None:
        self._masked_bytes: dict[Path, int] = {}

    def mask(self, path: Path) -> None:
        """Mask the secrets in what was appended to the file since the last call."""
        with suppress(OSError):
            while (done := self._masked_bytes.get(path, 0)) < path.stat().st_size:
                with path.open("r+b") as file:
                    start = file.seek(max(0, done - _LONGEST_SECRET))
                    content = file.read(_CHUNK_BYTES)
                    if (masked := bytes_without_secrets(content)) != content:
                        file.seek(start)
                        file.write(masked)
                self._masked_bytes[path] = start + len(content)


def remove_if_empty(path: Path) -> None:
    """Delete a log if it is empty, which spares a long run thousands of files."""
    if path.exists() and path.stat().st_size == 0:
        path.unlink(missing_ok=True)


class LogReader:
    """Reads new output from a remote worker's logs, so that it can be sent to the run folder."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._read: dict[Path, int] = {}

    def fresh(self) -> dict[str, bytes]:
        """Return what each log has gained since the last call, by file name."""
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
    """Append the output from `LogReader.fresh` to the log files of the same names in `logs`."""
    for name, gained in output.items():
        with (logs / name).open("ab") as file:
            file.write(gained)


@contextmanager
def output_to(path: Path) -> Iterator[None]:
    """Send this process's output to `path`, that of C libraries and child processes included."""
    streams, saved = (sys.stdout, sys.stderr), [os.dup(1), os.dup(2)]
    with path.open("ab") as file:
        for standard in (1, 2):
            os.dup2(file.fileno(), standard)
    try:
        yield
    finally:
        for standard, name in enumerate(("stdout", "stderr"), start=1):
            with suppress(ValueError, OSError, AttributeError):  # the trial may have closed it
                getattr(sys, name).flush()
            os.dup2(saved[standard - 1], standard)
            os.close(saved[standard - 1])
            stream = streams[standard - 1]
            setattr(sys, name, _opened(standard) if stream.closed else stream)


def separate_threads_output() -> Callable[[Path], AbstractContextManager[None]]:
    """Return a context manager that sends one thread's Python output, but not C's, to a file."""
    own = threading.local()

    class Routed:
        def __init__(self, shared: TextIO) -> None:
            self._shared = shared

        def __getattr__(self, name: str) -> Any:
            return getattr(vars(own).get("log", self._shared), name)

    @contextmanager
    def thread_output_to(path: Path) -> Iterator[None]:
        with _opened(path) as own.log:
            try:
                yield
            finally:
                del own.log

    sys.stdout, sys.stderr = Routed(sys.stdout), Routed(sys.stderr)
    return thread_output_to


def _opened(file: int | Path) -> TextIO:
    return open(file, "a", 1, errors="backslashreplace", closefd=isinstance(file, Path))
