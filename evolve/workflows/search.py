"""A search: the space's own networks first, and children that inherit."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.settings.presets import SHORT_RECIPE, SIZE_GENES
from evolve.workflows.plan import Plan, assemble_plan

_OWN_BUDGETS = (
    *("strategy", "preset", "trials", "train.epochs", "early_stopping", "genome", "trainer"),
    *("deepspeed.config", "trial_timeout"),
)
_CELLS = ("network", "start_from", "train.drop_path")
_OWN_OPTIMIZER = ("train.optimizer", "train.lr", "train.momentum", "train.weight_decay")


def plan_search(given: Overrides, stored: Settings | None = None) -> Plan:
    if given.values.get("build") is not None:
        given = replace(given, values={"space": "own", **given.values})
    if stored is None and not given.carried and _only_a_deadline(given):
        space = {} if _names(given, _CELLS) else {"space": "stages"}
        given = replace(given, values=space | given.values | {"strategy": "timed"})
    timed = given.values.get("strategy") == "timed"
    plan = assemble_plan(given, stored, partial(_for_a_deadline, given) if timed else dict)
    openers = () if plan.settings.genome else plan.workload.space.openers()
    return replace(plan, openers=openers, inherits=True)


def _only_a_deadline(given: Overrides) -> bool:
    """Whether the user has given data and a time, and left it to evolve how to spend that."""
    values = given.values
    built_in = values.get("space", "stages") in SIZE_GENES
    asked = values.get("time") is not None and values.get("dataset") is not None
    return asked and built_in and not _names(given, _OWN_BUDGETS)


def _for_a_deadline(given: Overrides, preset: dict[str, Any]) -> dict[str, Any]:
    """A rate that the user gives is meant for the usual recipe, which then stays."""
    own = _names(given, _OWN_OPTIMIZER) or given.values.get("parallel") == "deepspeed"
    sizes = SIZE_GENES.get(given.values.get("space", "micro"), {})
    genes = {f"genes.{name}": values for name, values in sizes.items() if name not in given.values}
    # Cell networks are slow for their size, and so get few steps.
    recipe = SHORT_RECIPE | {"train.batch_size": 64 if sizes else 128}
    return preset | genes | ({} if own else recipe)


def _names(given: Overrides, settings: Collection[str]) -> bool:
    """Whether any of these settings or sections has been given, as a value or as a gene."""
    names = (n.removeprefix("genes.") for n, value in given.values.items() if value is not None)
    return any(name in settings or name.partition(".")[0] in settings for name in names)
