"""How a script's processes tell its trial things: by appending JSON lines to a file.

An append reaches the trial at once, needs no connection to survive a fork or a launcher, never
makes the script wait, and is not lost when the script is killed.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

VARIABLE = "EVOLVE_CHANNEL"
DEPTH = "EVOLVE_DEPTH"
"""How many Python processes lie between the trial and this one, itself included."""
RANKS = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_NUMBERS = (int, float)


def send(kind: str, values: Any = None, run: str | None = None) -> None:
    """`run` names the W&B run that it concerns. Outside a sweep, nothing happens."""
    path = os.environ.get(VARIABLE)
    if not path:
        return
    message = {"kind": kind, "values": values, "run": run, "rank": rank(), "pid": os.getpid()}
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(json.dumps(message).encode() + b"\n")


def rank() -> int:
    with contextlib.suppress(Exception):  # torch is not loaded, or has no process group
        return int(sys.modules["torch.distributed"].get_rank())
    given = (os.environ.get(name, "") for name in RANKS)
    return next((int(text) for text in given if text.isdecimal()), 0)


def depth() -> int:
    """1 in the script's own process, and more in those that it starts."""
    return int(os.environ.get(DEPTH, "1"))


def descend() -> None:
    """Call in each new process."""
    os.environ[DEPTH] = str(int(os.environ.get(DEPTH, "0")) + 1)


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
        if not isinstance(value, (*_NUMBERS, str)) and hasattr(value, "__float__"):
            with contextlib.suppress(Exception):  # a Decimal or a Fraction passes, and no array
                value = float(value)
        if isinstance(value, _NUMBERS) or (isinstance(value, str) and len(value) < 200):
            found[name.encode(errors="backslashreplace").decode()] = value
    return found
