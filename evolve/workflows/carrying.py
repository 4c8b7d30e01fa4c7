"""The settings that a run takes from the one that it starts from."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from evolve.plugins import STRATEGIES
from evolve.runs.run import Run
from evolve.settings import Settings
from evolve.settings.components import strategy_class
from evolve.settings.overrides import Overrides, flat
from evolve.settings.presets import PROBING_RECIPE

_NOT_CARRIED = ("out", "start_from", "from_run", "guide_only")
_YIELDS_TO = {
    "train.fit_head": "parallel",
    "data.min_valid": "data.folds",
    "tie_margin": "objectives",
}
_SCREENING = {
    *(name for name in PROBING_RECIPE if not name.startswith("genes.")),
    *("pretrained.min_depth", "tie_margin", "data.min_valid"),
}


def displaced_by(values: Mapping[str, Any]) -> set[str]:
    """A run's settings that evolve may have chosen, and that these values would clash with."""
    return {name for name, rival in _YIELDS_TO.items() if values.get(rival) not in (None, 1)}


def is_run(source: str) -> bool:
    """Whether `--from` names a run, and not an Optuna storage."""
    return source.startswith("gs://") or os.path.isdir(source)


def with_carried_settings(given: Overrides) -> Overrides:
    """The same overrides, over the settings of any run that they start from."""
    values, source = dict(given.values), given.values.get("from_run")
    # A sweep's file says all that there is to say.
    if not (isinstance(source, str) and is_run(source)) or "sweep.parameters" in values:
        return given
    old = Run(source).settings
    same_preset = values.get("preset", old.preset) == old.preset
    if not (same_preset and _same_kind(values.get("space", old.space), old.space)):
        return given
    left = {*_NOT_CARRIED, "retrain", *displaced_by(values), *(f"genes.{name}" for name in values)}
    if values.keys() & {"trials", "time"}:
        left |= {"trials", "time"}
    if "executor" in values:
        left.add("ray_address")
    if values.get("strategy", old.strategy) != old.strategy:
        strategy = strategy_class(values["strategy"])
        left |= _suited(old) | set(strategy.defaults)
        left |= set() if strategy.distils else {"train.distill"}
        left |= _SCREENING if values["strategy"] == "screening" else set()
    for name in [name for name in values if name.startswith("genes.") and values[name] is None]:
        left.add(name)
        del values[name]
    settings = flat(old.model_dump(mode="json"))
    carried = {n: v for n, v in settings.items() if not {n, n.partition(".")[0]} & left}
    return Overrides(values, given.origins, carried)


def _same_kind(space: Any, old: str) -> bool:
    return not isinstance(space, str) or space == old or space[:6] == old[:6] == "table:"


def _suited(old: Settings) -> set[str]:
    """What the old strategy set for itself. A user's may be out of reach by now."""
    return set(strategy_class(old.strategy).defaults) if old.strategy in STRATEGIES else set()
