"""Translates what a Ray Tune user gives `evolve.sweep` into a sweep's keys and settings."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from evolve.errors import UsageError
from evolve.settings.overrides import flat
from evolve.sweeps.tune.layout import Layout
from evolve.sweeps.tune.trainable import OBJECTS, takes_trial

_INSTEAD = {
    "param_space": "Write parameters=.",
    "num_samples": "Write trials=, which counts every trial, also those of a grid.",
    "mode": 'Write the metric and the mode together, as in objectives="loss:min".',
    "max_concurrent_trials": "Write workers=.",
    "time_budget_s": "Write time=.",
    **dict.fromkeys(("storage_path", "name"), 'Write out="FOLDER".'),
    "verbose": "Progress is shown unless quiet=True.",
    "resources_per_trial": "Wrap the function in tune.with_resources.",
    "search_alg": 'Leave it out to search with the surrogate, or write strategy="random".',
    "scheduler": (
        "For ASHAScheduler(grace_period=1, reduction_factor=4, max_t=10), write "
        'early_terminate={"min_iter": 1, "eta": 4} and stop={"training_iteration": 10}. For '
        'PopulationBasedTraining, write strategy="pbt".'
    ),
    **dict.fromkeys(
        ("tune_config", "run_config"),
        'Write its parts as keywords, such as objectives="loss:min", trials=50, out= and stop=.',
    ),
}
"""What to write in place of each of Tune's keywords."""
_WANDB_FORMS = ({"value"}, {"values"}, {"min", "max"}, {"distribution", "min", "max"})


def from_tune(
    function: Any, sweep: dict[str, Any], settings: Mapping[str, Any]
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return the function, the sweep's keys and the settings, with Tune's forms translated.

    What is not Tune's comes back unchanged. Raises UsageError for what a sweep cannot run.
    """
    for keyword in _INSTEAD.keys() & settings.keys():
        raise UsageError(f"evolve.sweep does not take Tune's {keyword}. {_INSTEAD[keyword]}")
    given = {"sweep.stop" if name == "stop" else name: v for name, v in flat(settings).items()}
    if not isinstance(stop := given.get("sweep.stop", {}), Mapping):
        raise UsageError(
            f'stop is {stop!r:.60}. Give the values that end a trial, as in {{"training_iteration"'
            ": 10}, or have the function return."
        )
    if "ray.tune" not in sys.modules:  # then nothing that the user gave can be Tune's
        return function, sweep, given
    from evolve.sweeps.tune import wrappers
    from evolve.sweeps.tune.domains import varies
    from evolve.sweeps.tune.translation import translate

    wrappers.check_is_function(function)
    if isinstance(metric := sweep.get("metric"), str):
        raise UsageError(f'Write the metric with its mode, as in objectives="{metric}:min".')
    if "parameters" not in sweep and varies(sweep):
        raise UsageError("Give Tune's search space as a keyword: evolve.sweep(f, parameters=...).")
    space = sweep.get("parameters")
    has_domains = isinstance(space, dict) and varies(space)
    if not (has_domains or wrappers.is_wrapped(function)):
        return function, sweep, given
    if not callable(function):
        raise UsageError(
            f"Tune's search spaces are for a function trainable, and this sweep has "
            f"{'none' if function is None else f'a {type(function).__name__}'}. Give evolve.sweep "
            'the function, or write the parameters as in a sweep file: {"min": 0.1, "max": 1.0}.'
        )
    defaults = wrappers.resource_settings(function, given)
    function, layout = wrappers.unwrapped(function), Layout()
    if not takes_trial(function):  # it works in a folder of its own, so its paths stay as written
        defaults["sweep.separate_outputs"] = False
    if has_domains and space is not None:
        _warn_of_wandb_forms(space)
        found = translate(space, "grid" in (sweep.get("method"), given.get("strategy")))
        method = {"method": "grid"} if found.is_grid else {}
        sweep, layout = {**method, **sweep, "parameters": found.parameters}, found.layout
        if found.objects:
            function = partial(function)  # a copy that can take an attribute
            setattr(function, OBJECTS, found.objects)
    if layout.objects and given.get("build"):
        raise UsageError(
            "build is given configs that a run can store, and these parameters hold Python "
            "objects or a tune.sample_from that reads the config. Choose among names, and look "
            "them up in build."
        )
    return function, sweep, defaults | given | {"sweep.tune": json.dumps(asdict(layout))}


def _warn_of_wandb_forms(space: Mapping[str, Any]) -> None:
    for name, value in space.items():
        if isinstance(value, dict) and set(value) in _WANDB_FORMS:
            logging.getLogger("evolve").warning(
                "Beside Tune's domains, the parameter %s is a constant dict. To search it, write "
                "a domain such as tune.choice or tune.uniform.",
                name,
            )
