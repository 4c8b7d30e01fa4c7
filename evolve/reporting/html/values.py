"""Converts values from a run's record to forms that the HTML report can show."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from evolve.reporting.text import printable
from evolve.sweeps.inside.evolve_channel import leaves

_MAX_TEXT = 2000
_EXACT_INTEGERS = 2**53


def text(value: object, limit: int = _MAX_TEXT) -> str:
    """Convert a value to text of at most `limit` characters, with control characters escaped."""
    whole = printable(value)
    return whole if len(whole) <= limit else whole[: limit - 1] + "…"


def number(value: object) -> float | None:
    """Return the value if it is a finite number, and otherwise None."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and math.isfinite(value) else None  # type: ignore[arg-type,return-value]


def cell(value: object) -> float | str:
    """Return a number unchanged if JavaScript can hold it exactly, and anything else as text."""
    if isinstance(value, str):
        return text(value)
    too_long = isinstance(value, int) and abs(value) > _EXACT_INTEGERS
    exact = None if too_long else number(value)
    return text(json.dumps(value, ensure_ascii=False)) if exact is None else exact


def flatten(nested: Mapping[str, Any]) -> Iterator[tuple[str, float | str]]:
    """Yield each value of a nested mapping with its dotted name, ready for the page."""
    return ((text(name), cell(value)) for name, value in leaves(nested))
