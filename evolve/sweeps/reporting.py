"""Defines `evolve.log` and `evolve.inherit`, with few imports, since users' code calls them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from evolve.sweeps.inside.evolve_channel import EXCHANGE, scalars, send


class RunningTrial(Protocol):
    def report(self, metrics: Mapping[str, Any], /) -> bool: ...

    def inherit(self, model: Any, example: Any) -> float: ...

    @property
    def _objective(self) -> str: ...

    @property
    def _awaits_objective(self) -> bool: ...

    def _accept_stop(self) -> bool: ...

    def _warn(self, message: str) -> None: ...


_trial: ContextVar[RunningTrial | None] = ContextVar("trial", default=None)
_running: list[RunningTrial] = []
"""The running trials, for threads of a swept function, which do not inherit its context."""


def _forget() -> None:
    """Forget the running trials in a forked process, which cannot reach the controller."""
    _running.clear()
    _trial.set(None)


os.register_at_fork(after_in_child=_forget)


@contextmanager
def running(trial: RunningTrial) -> Iterator[None]:
    """Make `trial` the one that `log` and `inherit` act on while a swept function runs."""
    token = _trial.set(trial)
    _running.append(trial)
    try:
        yield
    finally:
        _running.remove(trial)
        _trial.reset(token)


def running_trial() -> RunningTrial | None:
    """Return the trial of the swept function that is calling, if there is one."""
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


def inherit(model: Any, example: Any) -> float:
    """Copy an earlier trial's weights into `model`, in place, and return the share inherited.

    `example` is one batch of inputs: a tensor, or any nest of tuples, lists, mappings and
    dataclasses that holds tensors. The trial records the model's `flops`, `params` and
    `trainable_params`, and stores the weights that earned its score. Outside a sweep this does
    nothing, and returns 0.
    """
    if trial := running_trial():
        return trial.inherit(model, example)
    if folder := os.environ.get(EXCHANGE):
        from evolve.sweeps.exchange import inherit_in_script

        return inherit_in_script(folder, os.getpid())(model, example)
    return 0.0
