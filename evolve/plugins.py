"""Loads spaces, strategies, executors and trainers by built-in name or `module:attribute`."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping
from functools import reduce
from typing import Any

from evolve.errors import UsageError, unknown

SPACES = {
    "micro": "evolve_spaces.micro:MicroSpace",
    "macro": "evolve_spaces.macro:MacroSpace",
    "stages": "evolve_spaces.stages:StagesSpace",
    "pretrained": "evolve_spaces.pretrained.images:PretrainedSpace",
    "text": "evolve_spaces.pretrained.text:TextSpace",
    "own": "evolve_spaces.own:OwnSpace",
    "sweep": "evolve.sweeps.space:SweepSpace",
    "table": "evolve_spaces.table:TableSpace",
}
STRATEGIES = {
    "surrogate": "evolve.strategies.surrogate:Surrogate",
    "timed": "evolve.strategies.deadline.scratch:Timed",
    "screening": "evolve.strategies.deadline.pretrained:Screening",
    "nsga2": "evolve.strategies.nsga2:Nsga2",
    "aging": "evolve.strategies.aging:Aging",
    "random": "evolve.strategies.random:Random",
    "random:inherit": "evolve.strategies.random:InheritingRandom",
    "grid": "evolve.strategies.grid:Grid",
    "pbt": "evolve.strategies.pbt:Pbt",
    "optuna:tpe": "evolve.strategies.optuna:Tpe",
    "optuna:gp": "evolve.strategies.optuna:Gp",
    "optuna:nsga2": "evolve.strategies.optuna:Nsga2",
}
INTERNAL = {
    "strategy": {"retraining": "evolve.strategies.retraining:Retraining"},
    "trainer": {"function": "evolve.sweeps.function:FunctionTrainer"},
}
"""The names that run records use for the strategy and trainer that users cannot choose."""
EXECUTORS = {
    "local": "evolve.executors.local:LocalExecutor",
    "ray": "evolve.executors.ray.executor:RayExecutor",
    "slurm": "evolve.executors.slurm.executor:SlurmExecutor",
    "inline": "evolve.executors.inline:InlineExecutor",
}
DATA = {
    "images": "evolve_trainers.data:describe",
    "text": "evolve_trainers.text.reading:describe",
    "tensors": "evolve_trainers.data.tensors:describe",
}
"""By input kind, the function that reads and checks a data set and returns its DataInfo."""
ADOPT = "evolve_trainers.data:adopt"
"""The function that turns a data set given from Python into a name and `Workload.dataset`."""
ADOPT_TENSORS = "evolve_trainers.data.tensors:adopt"
CHECK_TASK = "evolve_trainers.tasks.checks:check_task"
CHECK_PIPELINE = "evolve_trainers.parallel.pipeline.check:check_models"
FLOP_COUNTER = "evolve_spaces.flops:FlopCounter"
"""The FLOP counter's import path. Trainers load it by name, as they may not import the spaces."""
SURVEYOR = "evolve_spaces.swept:Surveyor"
TRACKED_MODEL = "evolve_trainers.weights.tracked:TrackedModel"
BUILD_FOR_TIMING = "evolve_trainers.export.own_latency:built_for_timing"
TIME_MODULE = "evolve_trainers.export.own_latency:time_module"
EXPORT = "evolve_trainers.export.writing:export"
PREDICT = "evolve_trainers.export.predict:predict"
LOAD_MODEL = "evolve_trainers.export.model:load_model"


def load_reference(reference: str) -> Any:
    """Import and return the object that a `module:attribute` string names."""
    module, _, attribute = reference.partition(":")
    return reduce(getattr, attribute.split("."), importlib.import_module(module))


def resolve(what: str, name: str, built_in: Mapping[str, str]) -> Any:
    """Load the object behind a built-in name, or behind a user's `module:attribute`.

    A user's module may lie in the working folder, which is searched last so that it hides
    no installed package.
    """
    if reference := built_in.get(name) or INTERNAL.get(what, {}).get(name):
        return load_reference(reference)
    module, _, attribute = name.partition(":")
    if any(known.startswith(f"{module}:") for known in built_in) or not all(
        part.isidentifier() for part in (*module.split("."), *attribute.split("."))
    ):
        raise unknown(what, name, built_in, ", or module:attribute for your own")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return load_reference(name)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"Cannot load the {what} {name!r}: {error}. Write it as module:attribute, and run "
            "from the folder that holds the module or put that folder on PYTHONPATH."
        ) from error


def reference_to(thing: Any) -> str:
    """Give the `module:attribute` that names a class or function, or the class of an instance."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def stored_name(thing: Any) -> str:
    """Return the name to store for a class: its short name if built in, else `module:attribute`."""
    module, _, attribute = (reference := reference_to(thing)).partition(":")
    for names in (SPACES, STRATEGIES, *INTERNAL.values()):
        for name, known in names.items():
            package, _, exported = known.partition(":")
            if exported == attribute and f"{module}.".startswith(f"{package}."):
                return name
    return reference
