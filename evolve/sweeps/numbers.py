"""Parses metrics that a script prints or logs as text."""

from __future__ import annotations

import re
from typing import Any

_LONGEST = 400
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_ASSIGNMENT = re.compile(
    r"(?<![\w./@-])([A-Za-z_][\w./@-]{0,99}) ?= ?(?:(?:tensor|array|np\.float\d\d)\((\[)?)?"
    # All that may belong to the number, so that a part of it is never taken for the whole.
    r"([-+−]?(?:nan\b|inf(?:inity)?\b|[1-9]\d{0,2}(?:\s\d{3}){1,9}"
    r"(?:[.,]\d++|(?=\s*+(?:$|[,;|)\]}]|[A-Za-z_][\w./@-]{0,99}+ ?=)))"
    rf"|\.?\d(?:[^\s,;|)\]}}%=]|,(?=\d)){{0,{_LONGEST}}}+)"
    r"(?:\s?[x\xd7*]\s?10\S{1,9}|\se[-+]?\d{1,3}\b)?+"  # a power of ten that stands apart
    r"(?(2)[^\]]{0,40}+))(?!=)",  # an array's other elements
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity"
    r"|[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+|,\d{3}))",  # with one comma alone, 1,234 could be 1.234
    re.IGNORECASE | re.ASCII,
)


def as_number(value: Any) -> float | None:
    """Convert a logged value to a number, or return None if it is not clearly one."""
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 1000):
        return value + 0
    text = value.strip().removesuffix("%").replace("−", "-") if isinstance(value, str) else ""
    if len(text) >= _LONGEST or not _NUMBER.fullmatch(text):
        return None
    text = text.replace(",", "")
    return int(text) if text.isdigit() and len(text) < 19 else float(text)


def printed_texts(line: str) -> dict[str, str]:
    """Find the `name=value` pairs in a printed line whose values start like a number."""
    shown = _COLOUR.sub("", line.rstrip("\r").rpartition("\r")[2])
    return {name: text.rstrip(".:'\"!") for name, _, text in _ASSIGNMENT.findall(shown)}
