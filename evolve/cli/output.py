"""Prints the commands' output: data to standard output, and messages to standard error."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from evolve.errors import unknown
from evolve.reporting.text import printable

if TYPE_CHECKING:
    from rich.text import Text

    from evolve.reporting.terminal import PlainLines


def check_format(value: str, *allowed: str) -> None:
    """Raise UsageError if the `--format` value is not one of `allowed`."""
    if value not in allowed:
        raise unknown("format", value, allowed)


def say(message: str) -> None:
    """Print a message for the user on standard error."""
    print(printable(message), file=sys.stderr)


def say_next(steps: Mapping[str, str]) -> None:
    """Print the commands to try next. `steps` maps each command to its purpose."""
    width = max(map(len, steps))
    say("\nNext:" + "".join(f"\n  {step:{width}}  # {why}" for step, why in steps.items()))


@contextmanager
def shown_progress() -> Iterator[Callable[[], list[PlainLines]]]:
    """Yield a factory of progress displays. On Ctrl-C, print how to resume and exit with 130."""
    from evolve.reporting.terminal import progress_display

    made: list[PlainLines] = []

    def displays() -> list[PlainLines]:
        made.append(progress_display())
        return made[-1:]

    try:
        yield displays
    except KeyboardInterrupt:
        if made and made[0].opening is not None:
            folder = shlex.quote(str(made[0].opening.folder))
            say(f"Interrupted. No finished trial is lost. Continue with: evolve resume {folder}")
        raise typer.Exit(130) from None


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
