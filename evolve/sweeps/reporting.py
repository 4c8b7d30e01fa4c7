"""`evolve.log`. It imports little, since users' training code calls it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from evolve.sweeps.inside.evolve_channel import scalars, send

Report = Callable[[Mapping[str, Any]], bool]
_reporter: ContextVar[Report | None] = ContextVar("reporter", default=None)
_running: list[Report] = []
"""For a thread that a swept function starts, which does not inherit its context."""


def _forget() -> None:
    """A forked process has no way to the controller."""
    _running.clear()
    _reporter.set(None)


os.register_at_fork(after_in_child=_forget)


@contextmanager
def logging_to(report: Report) -> Iterator[None]:
    """For as long as a swept function runs."""
    token = _reporter.set(report)
    _running.append(report)
    try:
        yield
    finally:
        _running.remove(report)
        _reporter.reset(token)


def log(metrics: Mapping[str, Any] | None = None, /, **more: Any) -> bool:
    """Report metrics from a swept script or function: `evolve.log(val_loss=0.31)`.

    Outside a sweep it does nothing, so the same code runs alone. In a function it returns whether
    the trial should stop. A script is stopped from outside, and always gets False.
    """
    values = {**(metrics or {}), **more}
    if report := _reporter.get() or (_running[0] if len(_running) == 1 else None):
        return report(values)
    send("log", scalars(values))
    return False
