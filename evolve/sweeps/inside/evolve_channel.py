"""How a script's processes tell its trial things: by appending JSON lines to a file.

An append reaches the trial at once, needs no connection to survive a fork or a launcher, never
makes the script wait, and is not lost when the script is killed.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

VARIABLE = "EVOLVE_CHANNEL"
_NUMBERS = (int, float)


def send(kind: str, values: Any = None) -> None:
    """Outside a sweep, nothing happens."""
    path = os.environ.get(VARIABLE)
    if not path:
        return
    message = {"kind": kind, "rank": os.environ.get("RANK", "0"), "values": values}
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(json.dumps(message).encode() + b"\n")


def leaves(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its keys joined with dots, as W&B names it."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def scalars(values: Mapping[Any, Any]) -> dict[str, Any]:
    """The numbers and short texts among the values. Images, tables and arrays are left out."""
    found = {}
    for name, value in leaves(values):
        if hasattr(value, "item") or hasattr(value, "numpy"):
            with contextlib.suppress(Exception):  # each library has its own for "not a scalar"
                value = (value if hasattr(value, "item") else value.numpy()).item()
        if isinstance(value, _NUMBERS) or (isinstance(value, str) and len(value) < 200):
            found[name] = value
    return found
