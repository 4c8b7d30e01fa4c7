"""Works out which arguments to call a swept function with."""

from __future__ import annotations

import importlib.util
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from evolve.errors import UsageError


def count_arguments(function: Callable[..., Any]) -> int:
    """Return 2 if the function takes a config and a trial, 1 if only a config, or else 0."""
    signature = inspect.signature(function)
    if suits_wandb(function) and (count := _count_among_optional(function)) is not None:
        return count
    for count in (2, 1):
        with suppress(TypeError):
            names = list(signature.bind(*[None] * count).arguments)
            last = signature.parameters[names[-1]]
            # In `train(config, epochs=10)`, the second parameter is not meant for us.
            if count == 1 or last.default in (inspect.Parameter.empty, None):
                return count
    if suits_wandb(function):
        return 0
    raise UsageError(
        f"A swept function takes (config) or (config, trial), and this one takes {signature}. "
        "Bind its other arguments with functools.partial."
    )


def _count_among_optional(function: Callable[..., Any]) -> int | None:
    """Guess how many arguments to pass if all are optional, or return None if unsure."""
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or parameters[0].default is inspect.Parameter.empty:
        return None
    if not isinstance(parameters[0].default, Mapping | None):
        return 0  # as in `train(epochs=3)`
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    if code is None or "wandb" not in (*code.co_names, *code.co_freevars):
        return None
    if not re.search("conf|cfg|param|hp", parameters[0].name, re.IGNORECASE):
        return 0  # as in `train(checkpoint=None)`
    return 2 if [parameter.name for parameter in parameters[1:2]] == ["trial"] else 1


def suits_wandb(function: Callable[..., Any]) -> bool:
    """Return whether W&B is installed and the function can be called without arguments."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return importlib.util.find_spec("wandb") is not None
