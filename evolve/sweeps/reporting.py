"""`evolve.log`. It imports little, since users' training code calls it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from evolve.sweeps.inside.evolve_channel import scalars, send


class RunningTrial(Protocol):
    def report(self, metrics: Mapping[str, Any], /) -> bool: ...

    def inherit(self, model: Any, example: Any) -> float: ...


_trial: ContextVar[RunningTrial | None] = ContextVar("trial", default=None)
_running: list[RunningTrial] = []
"""For a thread that a swept function starts, which does not inherit its context."""


def _forget() -> None:
    """A forked process has no way to the controller."""
    _running.clear()
    _trial.set(None)


os.register_at_fork(after_in_child=_forget)


@contextmanager
def running(trial: RunningTrial) -> Iterator[None]:
    """For as long as a swept function runs."""
    token = _trial.set(trial)
    _running.append(trial)
    try:
        yield
    finally:
        _running.remove(trial)
        _trial.reset(token)


def running_trial() -> RunningTrial | None:
    """That of the swept function which is calling."""
    return _trial.get() or (_running[0] if len(_running) == 1 else None)


def log(metrics: Mapping[str, Any] | None = None, /, **more: Any) -> bool:
    """Report metrics from a swept script or function: `evolve.log(val_loss=0.31)`.

    Outside a sweep it does nothing, so the same code runs alone. In a function it returns whether
    the trial should stop. A script is stopped from outside, and always gets False.
    """
    values = {**(metrics or {}), **more}
    if trial := running_trial():
        return trial.report(values)
    send("log", scalars(values))
    return False
