"""What the callbacks for Lightning and for Hugging Face's Trainer have in common."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evolve.errors import UsageError
from evolve.sweeps.inside.evolve_channel import EXCHANGE
from evolve.sweeps.reporting import inherit, log, running_trial

_INHERITED = "_evolve_inherited"


def in_sweep() -> bool:
    """Return whether the caller is the code of a trial, in a function or a script."""
    return running_trial() is not None or EXCHANGE in os.environ


class Reporter:
    """Reports a framework's metrics to the running trial. Outside a sweep it does nothing.

    The metric that `monitor` names is also reported under the name of the run's first objective.
    """

    def __init__(self, monitor: str | None) -> None:
        self._monitor = monitor
        self._names: set[str] = set()
        self._settled: set[str] = set()

    def begin_training(self) -> None:
        """Let any metric be reported again, as the next fold's are."""
        self._settled = set()

    def end_training(self) -> None:
        """Keep the metrics as they are, so that a later score on test data cannot replace one."""
        self._settled = set(self._names)
        trial = running_trial()
        if not (trial and self._names):
            return
        if self._monitor is None and trial._awaits_objective:
            trial._warn(
                f"EvolveCallback stops no trial early, since {trial._objective} was not logged in "
                f"training. Give it monitor=, with one of: {', '.join(sorted(self._names))}."
            )
        elif self._monitor and self._monitor not in self._names:
            trial._warn(
                f"EvolveCallback monitors {self._monitor}, which was not logged in training, so no "
                f"trial is stopped early. Monitor one of: {', '.join(sorted(self._names))}."
            )

    def report(self, metrics: Mapping[str, Any]) -> bool:
        """Report the metrics, and return whether training should stop."""
        if not in_sweep():
            return False
        values = {name: value for name, value in metrics.items() if name not in self._settled}
        self._names.update(values)
        if self._monitor in values:
            values[_objective()] = values[self._monitor]
        if values:
            log(values)
        trial = running_trial()
        return trial is not None and trial._accept_stop()


def _objective() -> str:
    if trial := running_trial():
        return trial._objective
    from evolve.sweeps.exchange import Exchange

    return Exchange(Path(os.environ[EXCHANGE])).objectives()[0].name


def inherit_once(model: Any, example: Any, resumed: bool, sharded: bool) -> None:
    """Have a model inherit as its first training begins, and not again in a later stage.

    A model that has `resumed` from a checkpoint keeps its weights. A `sharded` one is refused.
    """
    if getattr(model, _INHERITED, False):
        return
    if sharded:
        raise UsageError(
            "EvolveCallback cannot inherit under DeepSpeed or FSDP, which have taken the weights "
            "by then. Remove inherit=True, and call evolve.inherit(model, example) before training."
        )
    own = {name: value.clone() for name, value in model.state_dict().items()} if resumed else None
    inherit(model, example)
    if own is not None:
        model.load_state_dict(own)
    setattr(model, _INHERITED, True)
