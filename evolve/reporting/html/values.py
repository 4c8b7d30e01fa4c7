"""Values from a run's record, made fit for the page."""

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
    """Text with its control characters spelled out, and no longer than `limit`."""
    whole = printable(value)
    return whole if len(whole) <= limit else whole[: limit - 1] + "…"


def number(value: object) -> float | None:
    """The value if it is a finite number, which is all that JSON and a chart can hold."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and math.isfinite(value) else None  # type: ignore[arg-type,return-value]


def cell(value: object) -> float | str:
    """A number that JavaScript holds exactly as itself, and anything else as text."""
    if isinstance(value, str):
        return text(value)
    too_long = isinstance(value, int) and abs(value) > _EXACT_INTEGERS
    exact = None if too_long else number(value)
    return text(json.dumps(value, ensure_ascii=False)) if exact is None else exact


def flatten(nested: Mapping[str, Any]) -> Iterator[tuple[str, float | str]]:
    """Each leaf under its dotted name."""
    return ((text(name), cell(value)) for name, value in leaves(nested))
