"""Carries the settings of the run that `--from` names over to a new run."""

from __future__ import annotations

import os
from typing import Any

from evolve.plugins import STRATEGIES
from evolve.runs.migrations import old_data_rules
from evolve.runs.run import Run
from evolve.settings.components import strategy_class
from evolve.settings.overrides import Overrides, flat

_NOT_CARRIED = ("out", "start_from", "from_run", "guide_only", "retrain")


def is_run(source: str) -> bool:
    """Tell whether `--from` names a run, and not an Optuna storage."""
    return source.startswith("gs://") or os.path.isdir(source)


def with_carried_settings(given: Overrides) -> Overrides:
    """Use the `--from` run's settings as defaults, if its space and preset are the same."""
    values, source = given.values, given.values.get("from_run")
    # A sweep takes all of its settings from its own file.
    if not (isinstance(source, str) and is_run(source)) or "sweep.parameters" in values:
        return given
    old = Run(source).settings
    same_preset = values.get("preset", old.preset) == old.preset
    if not (same_preset and _same_space(values.get("space", old.space), old.space)):
        return given
    left = {*_NOT_CARRIED, *(f"genes.{name}" for name in values)}
    if values.keys() & {"trials", "time"}:
        left |= {"trials", "time"}
    if values.get("dataset", old.dataset) != old.dataset:  # other data has no split to keep
        left |= old_data_rules(old)
    if "executor" in values:
        left.add("ray_address")
    if values.get("strategy", old.strategy) != old.strategy:
        # Each strategy has its own defaults. An old custom strategy may no longer be importable.
        known = [old.strategy] if old.strategy in STRATEGIES else []
        for strategy in map(strategy_class, [*known, values["strategy"]]):
            left |= strategy.defaults.keys()
        left |= {"train.distill", "unlabeled", "data.unlabeled_limit"}
    settings = flat(old.model_dump(mode="json"))
    carried = {n: v for n, v in settings.items() if not {n, n.partition(".")[0]} & left}
    return Overrides(values, given.origins, carried)


def _same_space(space: Any, old: str) -> bool:
    return not isinstance(space, str) or space == old or space[:6] == old[:6] == "table:"
