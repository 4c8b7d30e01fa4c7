"""A search: the space's own networks first, and children that inherit."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

from evolve.core.objectives import ACCURACIES
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.settings.presets import FINALS_DISTILL, PROBING_RECIPE, SHORT_RECIPE, SIZE_GENES
from evolve.workflows.plan import Plan, assemble_plan

_OWN_BUDGETS = (
    *("strategy", "preset", "trials", "train.epochs", "early_stopping", "genome", "trainer"),
    *("deepspeed.config", "trial_timeout"),
)
_CELLS = ("network", "start_from", "train.drop_path")
_SPREAD = ("parallel", "trainer")
_OWN_OPTIMIZER = ("train.optimizer", "train.lr", "train.momentum", "train.weight_decay")


def plan_search(given: Overrides, stored: Settings | None = None) -> Plan:
    if given.values.get("build") is not None:
        given = replace(given, values={"space": "own", **given.values})
    if stored is None and not given.carried and _only_a_deadline(given):
        space = {} if _names(given, _CELLS) else {"space": "stages"}
        strategy = "screening" if given.values.get("space") == "pretrained" else "timed"
        given = replace(given, values=space | given.values | {"strategy": strategy})
    adjust = _for_a_deadline if given.values.get("strategy") == "timed" else _for_pretrained
    plan = assemble_plan(given, stored, partial(adjust, given))
    opens = plan.strategy.takes_openers and not plan.settings.genome
    return replace(plan, openers=plan.workload.space.openers() if opens else (), inherits=True)


def _only_a_deadline(given: Overrides) -> bool:
    """Whether the user has given data and a time, and left it to evolve how to spend that."""
    values = given.values
    screens = _can_probe(given) and _first_objective(given) in ACCURACIES
    built_in = values.get("space", "stages") in SIZE_GENES or screens
    asked = values.get("time") is not None and values.get("dataset") is not None
    return asked and built_in and not _names(given, _OWN_BUDGETS)


def _first_objective(given: Overrides) -> str:
    names = given.values.get("objectives") or "valid_acc"
    return str(names.split(",")[0] if isinstance(names, str) else names[0]).strip()


def _can_probe(given: Overrides) -> bool:
    published = given.values.get("pretrained.weights") != "random"
    return given.values.get("space") == "pretrained" and published and not _names(given, _SPREAD)


def _for_pretrained(given: Overrides, preset: dict[str, Any]) -> dict[str, Any]:
    """A strategy or a genome that the user names gets the genes and the recipe that it expects."""
    screening = given.values.get("strategy") == "screening"
    if not (screening or (_can_probe(given) and not _names(given, ("strategy", "genome")))):
        return preset
    chosen = preset | {"pretrained.min_depth": 0.3, "train.fit_head": True}
    if not _names(given, ("objectives",)):
        chosen["tie_margin"] = 1.0
    if not screening:
        return chosen
    chosen = {name: value for name, value in chosen.items() if not name.startswith("genes.")}
    if _names(given, ("max_latency", "latency")):
        chosen["objectives"] = ["valid_acc", "latency_ms"]
    if not _names(given, ("data.folds",)):
        chosen["data.min_valid"] = 300
    return chosen | ({} if _names(given, _OWN_OPTIMIZER[:2]) else PROBING_RECIPE)


def _for_a_deadline(given: Overrides, preset: dict[str, Any]) -> dict[str, Any]:
    """A rate that the user gives is meant for the usual recipe, which then stays."""
    own = _names(given, _OWN_OPTIMIZER) or given.values.get("parallel") == "deepspeed"
    sizes = SIZE_GENES.get(given.values.get("space", "micro"), {})
    genes = {f"genes.{name}": values for name, values in sizes.items() if name not in given.values}
    # Cell networks are slow for their size, and so get few steps.
    recipe = SHORT_RECIPE | {"train.batch_size": 64 if sizes else 128}
    if given.values.get("space", "micro") in SIZE_GENES and not _names(given, ("trainer",)):
        recipe["train.distill"] = FINALS_DISTILL
    return preset | genes | ({} if own else recipe)


def _names(given: Overrides, settings: Collection[str]) -> bool:
    """Whether any of these settings or sections has been given, as a value or as a gene."""
    names = (n.removeprefix("genes.") for n, value in given.values.items() if value is not None)
    return any(name in settings or name.partition(".")[0] in settings for name in names)
