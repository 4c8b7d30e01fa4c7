"""Sends messages from a script's processes to its trial, by appending JSON lines to a file.

An append reaches the trial at once, needs no connection to survive a fork or a launcher, never
makes the script wait, and is not lost when the script is killed.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

VARIABLE = "EVOLVE_CHANNEL"
DEPTH = "EVOLVE_DEPTH"
"""The variable that counts the Python processes from the trial down to this one."""
RANKS = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
EXCHANGE = "EVOLVE_WEIGHTS"
"""The variable that names the folder in which a script and its trial exchange weights."""
_NUMBERS = (int, float)

listeners: list[Callable[[Mapping[str, Any]], None]] = []
"""Functions in this process that are called with each set of metrics that it sends."""


def send(kind: str, values: Any = None, run: str | None = None) -> None:
    """Send a message, which may concern the W&B run `run`. Outside a sweep, nothing happens."""
    path = os.environ.get(VARIABLE)
    if not path:
        return
    for listener in listeners if kind in ("log", "summary") else ():
        listener(values)
    message = {"kind": kind, "values": values, "run": run, "rank": rank(), "pid": os.getpid()}
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(json.dumps(message).encode() + b"\n")


def rank() -> int:
    """Return this process's rank in a distributed training, or 0 outside one."""
    with contextlib.suppress(Exception):  # torch is not loaded, or has no process group
        return int(sys.modules["torch.distributed"].get_rank())
    given = (os.environ.get(name, "") for name in RANKS)
    return next((int(text) for text in given if text.isdecimal()), 0)


def depth() -> int:
    """Return 1 in the script's own process, and more in those that it starts."""
    return int(os.environ.get(DEPTH, "1"))


def descend() -> None:
    """Add 1 to the process depth in the environment. Call it once in each new process."""
    os.environ[DEPTH] = str(int(os.environ.get(DEPTH, "0")) + 1)


def leaves(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value under its keys joined with dots, as W&B names it."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def scalars(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the numbers and short texts among the values, without images, tables or arrays."""
    found = {}
    for name, value in leaves(values):
        if hasattr(value, "item") or hasattr(value, "numpy"):
            # each library raises its own error for a non-scalar
            with contextlib.suppress(Exception):
                value = (value if hasattr(value, "item") else value.numpy()).item()
        if not isinstance(value, (*_NUMBERS, str)) and hasattr(value, "__float__"):
            with contextlib.suppress(Exception):  # converts a Decimal or Fraction, but no array
                value = float(value)
        if isinstance(value, _NUMBERS) or (isinstance(value, str) and len(value) < 200):
            found[name.encode(errors="backslashreplace").decode()] = value
    return found
