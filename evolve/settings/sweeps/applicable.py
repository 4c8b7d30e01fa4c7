"""Finds the settings that a user gave but that would have no effect in their sweep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from evolve.settings.components import strategy_class
from evolve.settings.overrides import Overrides
from evolve.sweeps.function import FunctionTrainer
from evolve.sweeps.parameters import Parameter
from evolve.sweeps.space import NAME

_BUILT_IN_ONLY = (
    *("dataset", "genome", "models", "train", "network", "data", "pretrained", "deepspeed"),
    *("preset", "weight_init", "max_weight", "loss", "metrics", "pipeline"),
    *("tie_margin", "deadline", "unlabeled"),
)
_EVOLUTION = {
    "surrogate": ("population", "crossover", "mutations"),
    "nsga2": ("population", "crossover", "mutations"),
    "aging": ("population", "tournament", "mutations"),
    **dict.fromkeys(("pbt", "optuna:nsga2"), ("population",)),
    **dict.fromkeys(("grid", "random", "optuna:tpe", "optuna:gp"), ()),
}
"""The `evolution` settings that each built-in strategy uses in a sweep."""


def idle_settings(given: Overrides, parameters: Sequence[Parameter]) -> Iterator[str]:
    """Yield a message with the cause and the fix for each given setting that has no effect."""
    swept = {parameter.gene.name for parameter in parameters}
    for name, origin in given.origins.items():
        value = given.values[name]
        if value is not None and (value is not False or name in swept):
            fault = "is also one of the parameters. Remove one." if name in swept else None
            fault = _in_own_code(name, given) if given.values["space"] == NAME else fault
            if fault := fault or _in_any_sweep(name, given):
                yield f"{origin}{name} {fault}"


def other_strategies_settings(given: Overrides) -> Iterator[str]:
    """Yield a warning for each given `evolution` setting that the chosen strategy does not use."""
    strategy = given.values["strategy"]
    read = _EVOLUTION.get(strategy) if isinstance(strategy, str) else None
    for name, origin in given.origins.items():
        section, _, key = name.partition(".")
        if section == "evolution" and read is not None and key not in read:
            yield f"{origin}{name} is not used by the strategy {strategy}."


def _in_own_code(name: str, given: Overrides) -> str | None:
    section, trainer = name.partition(".")[0], given.values.get("trainer")
    is_function = isinstance(trainer, FunctionTrainer)
    if section in _BUILT_IN_ONLY and not _hands_on_weights(name, given):
        return (
            "is a setting of the built-in trainer. Give --space to sweep that trainer, or give "
            "your own code the value as a parameter."
        )
    if name == "quantize":
        return (
            "cannot apply, since your code computes its own score. Remove it, and quantise the "
            "result with evolve export --int8 --build MODULE:ATTR --inputs MODULE:ATTR."
        )
    if section == "genes":
        return "would not reach your code. Declare it under `parameters`."
    if name == "parallel":
        return (
            "is for the built-in trainer. A script starts its own ranks, with torchrun in its "
            "command, on the devices that --devices-per-trial gives it."
        )
    if name == "trials_per_device" and given.values[name] not in (1, "1", "auto"):
        return "is for the built-in trainer: your code runs one trial at a time. Use --workers."
    if name == "checkpoint_every" and (trainer is None or is_function):
        return "cannot be applied, since your code decides when it saves. Remove it."
    if name in ("sweep.program", "sweep.command") and trainer is not None:
        return "is for a script, and this sweep has none. Remove it."
    if name == "sweep.stop" and not is_function:
        return "ends a function at a tune.report, and this sweep has no function. Remove it."
    if name == "sweep.function" and trainer is None:
        return "is set by evolve.sweep(function, FILE). Call that, or remove it."
    return None


def _in_any_sweep(name: str, given: Overrides) -> str | None:
    section, values = name.partition(".")[0], given.values
    if (
        name == "weight_init"
        and values[name] == "lamarckian"
        and not _hands_on_weights(name, given)
    ):
        return (
            "cannot be lamarckian in a sweep, where a head start would favour later trials. "
            "Remove it, or use --strategy pbt, which hands weights on."
        )
    if name == "confirm_epochs" and not values.get("confirm"):
        return "needs confirm. Set that too, or remove it."
    if name in ("sweep.example", "sweep.stop") and values["space"] != NAME:
        return f"is for a sweep of your own code. Remove {name.removeprefix('sweep.')}."
    if section == "retrain":
        return "is written by evolve retrain. Remove it."
    if (
        section == "early_stopping"
        and "early_stopping.bands" in values
        and not given.origins.keys() & {"early_stopping.bands"}
    ):
        return "and `early_terminate` are two ways to stop trials. Remove one."
    switch = "early_stopping.enabled"
    if section == "early_stopping" and name != switch and not values.get(switch):
        return f"needs {switch}. Set that too, or remove it."
    return None


def _hands_on_weights(name: str, given: Overrides) -> bool:
    lamarckian = name == "weight_init" and given.values[name] == "lamarckian"
    return lamarckian and strategy_class(given.values["strategy"]).continues
