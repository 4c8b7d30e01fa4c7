"""Decides which of the values in a Tune `param_space` a run can store, and in what form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evolve.sweeps.tune.domains import children
from evolve.sweeps.tune.layout import OPTION

_LONGEST = 1000
"""The most characters in a stored value. Every trial repeats it, so a larger one is an object."""


def python_value(value: Any) -> Any:
    """Convert a NumPy scalar to Python's, and return anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


def is_json(value: Any) -> bool:
    """Return whether `value` is small, and comes back the same from JSON."""
    return _is_made_of(value, literal=False) and len(repr(value)) <= _LONGEST


def is_literal(value: Any) -> bool:
    """Return whether `value` is small, and comes back the same from its `repr`, as tuples do."""
    return _is_made_of(value, literal=True) and len(repr(value)) <= _LONGEST


def _is_made_of(value: Any, literal: bool) -> bool:
    kind = type(value)
    if kind is float:
        return math.isfinite(value) if literal else not math.isnan(value)
    if kind is dict and not all(type(k) is str or (literal and is_literal(k)) for k in value):
        return False
    if kind in (list, dict) or (literal and kind is tuple):
        return all(_is_made_of(child, literal) for _, child in children(value))
    return kind in (bool, int, str, type(None))


def labels_of(options: Sequence[Any]) -> list[str]:
    """Give each option of a choice a label: its name if all differ, and otherwise its position."""
    labels = [_name(option) or str(position) for position, option in enumerate(options)]
    if len({OPTION, *labels}) > len(labels):
        return labels
    return [str(position) for position in range(len(options))]


def _name(option: Any) -> str | None:
    if isinstance(option, dict):
        name = option.get("name", option.get("type"))
    elif is_literal(option):
        name = str(option)
    elif isinstance(option, list | tuple):
        name = None
    else:
        name = getattr(option, "__name__", type(option).__name__)
    return name if isinstance(name, str) else None
