"""Reads what `tune.with_parameters` and `tune.with_resources` have added to a trainable."""

from __future__ import annotations

import inspect
import logging
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ray import tune

from evolve.errors import UsageError
from evolve.executors.devices import find_hardware


def check_is_function(trainable: object) -> None:
    """Refuse a class trainable, with the function to write in its place."""
    if isinstance(trainable, type) and issubclass(trainable, tune.Trainable):
        raise UsageError(
            f"{trainable.__name__} is a class trainable, and evolve.sweep runs function "
            "trainables. Write def train(config), with the code of `setup` and then a loop that "
            "gives each `step`'s result to tune.report. Or keep your Tuner, and give it "
            "search_alg=evolve.integrations.tune.EvolveSearch()."
        )


def is_wrapped(function: object) -> bool:
    """Return whether a function came from `tune.with_parameters` or `tune.with_resources`."""
    return hasattr(function, "_resources") or _wrapper_variables(function) is not None


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `tune.with_parameters` into a `functools.partial`, which needs no object store."""
    if (held := _wrapper_variables(function)) is None:
        return function
    inner = unwrapped(held["trainable"])
    if "keys" not in held:  # `with_resources` around a method
        return inner
    try:
        bound = {key: held["parameter_registry"].get(held["prefix"] + key) for key in held["keys"]}
    except KeyError:
        raise UsageError(
            "The values of tune.with_parameters went to a Ray cluster that has been shut down. "
            "Call tune.with_parameters again."
        ) from None
    return partial(inner, **bound)


def _wrapper_variables(function: object) -> Mapping[str, Any] | None:
    """Return the variables in the closure of one of Tune's wrappers, or None for another."""
    if inspect.isfunction(function) and function.__module__ == tune.with_parameters.__module__:
        return inspect.getclosurevars(function).nonlocals
    return None


def resource_settings(function: object, given: Mapping[str, Any]) -> dict[str, Any]:
    """Translate a function's `tune.with_resources` into settings. `given` are the user's own."""
    if (request := getattr(function, "_resources", None)) is None:
        return {}
    if not isinstance(request, tune.PlacementGroupFactory):
        raise UsageError(
            "tune.with_resources was given a function, and all of a sweep's trials get the same "
            'resources. Give it the most that a trial needs, as in {"cpu": 4, "gpu": 1}.'
        )
    if len(request.bundles) > 1 or request.head_bundle_is_empty:
        raise UsageError(
            "tune.with_resources asks for bundles for other Ray workers, and a sweep's trial is "
            'one process. Give it one dict, as in {"cpu": 4, "gpu": 2}, and train in the function.'
        )
    others = dict(request.required_resources)
    cpus, gpus = others.pop("CPU", 0), others.pop("GPU", 0)
    executor = given.get("executor") or ("ray" if given.get("ray_address") else "local")
    settings: dict[str, Any] = {"stream": "gpu" if gpus else "cpu"}
    if cpus:
        settings["cpus_per_trial"] = math.ceil(cpus)
    if gpus > 1:
        settings["devices_per_trial"] = math.ceil(gpus)
    sharers = math.floor(round(1 / gpus, 6)) if gpus else 1
    if executor == "ray":
        settings |= {"ray.workers_per_gpu": max(sharers, 1), "ray.resources": others}
    elif others:
        logging.getLogger("evolve").warning(
            "Only the executor ray reserves %s, so here trials start without it.", ", ".join(others)
        )
    if sharers > 1 and executor == "local" and given.get("stream", "gpu") == "gpu":
        settings["workers"] = sharers * len(find_hardware("gpu").devices)
    return settings
