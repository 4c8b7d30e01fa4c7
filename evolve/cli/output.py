"""Data goes to standard output, and everything else to standard error."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING

from evolve.errors import unknown
from evolve.reporting.text import printable

if TYPE_CHECKING:
    from rich.text import Text


def check_format(value: str, *allowed: str) -> None:
    """Raise UsageError for a --format that the command lacks."""
    if value not in allowed:
        raise unknown("format", value, allowed)


def say(message: str) -> None:
    """Tell the user something that is not the command's data."""
    print(printable(message), file=sys.stderr)


def show(table: Text) -> None:
    """Print a table, styled on a terminal and never wrapped."""
    if sys.stdout.isatty():
        from rich.console import Console

        Console().print(table, soft_wrap=True)
    else:
        print(table.plain, flush=True)


def show_json(value: object) -> None:
    """Print JSON. A list gets one line for each item."""
    if isinstance(value, list):
        print("[" + ",\n ".join(map(json.dumps, value)) + "]")
    else:
        print(json.dumps(value, indent=2))
