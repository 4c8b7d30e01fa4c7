"""Parses counts and durations as people write them: `50M`, `1.5e6`, `8h`, `1h30m`."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_NUMBER = r"((?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?)"
_SCALES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9, "t": 1e12}
_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_count(value: Any) -> Any:
    """Parse text such as `50M` as a number. Return any other type unchanged."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgbt]?)", value.strip().lower().replace("_", ""))
    if not match:
        raise ValueError("write a positive number such as 50M, 1.5e6 or 1500000")
    return round(float(match[1]) * _SCALES[match[2]], 6)


def parse_duration(value: Any) -> Any:
    """Parse text such as `8h`, `1h30m` or `1-12:00:00` as seconds. Other types are unchanged."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text):
        days, hours, minutes, seconds = map(int, clock.groups("0"))
        return 86400 * days + 3600 * hours + 60 * minutes + seconds
    part = rf"{_NUMBER}\s*(ms|sec|min|s|m|h|d)\s*"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("write a duration such as 90s, 30m, 8h or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def as_list(value: Any) -> Any:
    """Split text at commas into a list, or wrap a number in one. Other types are unchanged."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int | float) else value


def _parse_milliseconds(value: Any) -> Any:
    timed = isinstance(value, str) and not re.fullmatch(_NUMBER, value.strip().lower())
    return round(1000 * parse_duration(value), 9) if timed else value


Milliseconds = Annotated[float, BeforeValidator(_parse_milliseconds), Field(gt=0)]
Count = Annotated[float, BeforeValidator(parse_count), Field(gt=0)]
Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
