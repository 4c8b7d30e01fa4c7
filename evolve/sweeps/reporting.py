"""`evolve.log`. It imports little, since users' training code calls it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from evolve.sweeps.inside.evolve_channel import scalars, send

reporter: ContextVar[Callable[[Mapping[str, Any]], bool] | None] = ContextVar(
    "reporter", default=None
)
"""Set while a swept function runs."""


def log(metrics: Mapping[str, Any] | None = None, /, **more: Any) -> bool:
    """Report metrics from a swept script or function: `evolve.log(val_loss=0.31)`.

    Outside a sweep it does nothing, so the same code runs alone. In a function it returns whether
    the trial should stop. A script is stopped from outside, and always gets False.
    """
    values = {**(metrics or {}), **more}
    if (report := reporter.get()) is not None:
        return report(values)
    send("log", scalars(values))
    return False
