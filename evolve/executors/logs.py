"""Each trial's output, in a file of its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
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
