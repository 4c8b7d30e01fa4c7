"""Working through many pictures on every core that this process may use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

import joblib
from rich.console import Console
from rich.progress import track

from evolve_trainers.data.images import Rows
from evolve_trainers.data.pictures import Pictures

_BATCH = 64
_WORTH_SHOWING = 1000

T = TypeVar("T")


def in_batches(
    work: Callable[[Rows], T], pictures: Pictures, rows: Rows, doing: str | None = None
) -> Iterator[T]:
    """The results in order, with a progress bar if there is much to be `doing`."""
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    # Threads, since decoders release the interpreter's lock and no process can be left behind.
    threads = min(joblib.cpu_count(), len(batches)) if pictures.thread_safe else 1
    parallel = joblib.Parallel(threads, backend="threading")
    # In rounds, so that results never pile up ahead of whoever takes them.
    rounds = (
        batches[start : start + 16 * threads] for start in range(0, len(batches), 16 * threads)
    )
    results = (one for some in rounds for one in parallel(map(joblib.delayed(work), some)))
    if doing and len(rows) >= _WORTH_SHOWING:
        title = f"{doing} {len(rows):,} images"
        return iter(track(results, title, len(batches), console=Console(stderr=True)))
    return results
