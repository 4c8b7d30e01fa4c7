"""Reports which command-line arguments a swept script parses with argparse."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_FALSE = ("False", "false", "0")


def listen(argparse: Any, send: Callable[..., None]) -> None:
    """Patch `argparse` so that each parse tells `send` which arguments were used or left."""
    parse = argparse.ArgumentParser.parse_known_args

    @functools.wraps(parse)
    def parse_and_tell(parser: Any, *args: Any, **kwargs: Any) -> Any:
        found, left = parse(parser, *args, **kwargs)
        with contextlib.suppress(Exception):  # listening must never break the script
            taken = [word for word in sys.argv[1:] if word not in left]
            words = args[0] if args else kwargs.get("args")
            corrected = list(_correct_false(parser, found, taken if words is None else words))
            facts = {
                "taken": _names(taken),
                "left": _names(left),
                "options": list(vars(found)),
                "false_as_true": _names(corrected),
            }
            send("parsed", facts)
        return found, left

    argparse.ArgumentParser.parse_known_args = parse_and_tell


def _correct_false(parser: Any, found: Any, words: Iterable[str]) -> Iterator[str]:
    """Set each option to False that was given so but parsed as True, and yield its name."""
    parts = [part for word in words for part in word.split("=", 1)]
    given = [(parts[place - 1], parts[place]) for place in range(1, len(parts))]
    for action in parser._actions:
        own = [pair for pair in given if pair[0] in action.option_strings]
        is_true = action.nargs != 0 and getattr(found, action.dest, None) is True
        if is_true and own and own[-1][1] in _FALSE:
            setattr(found, action.dest, False)
            yield own[-1][0]


def _names(words: Iterable[str]) -> list[str]:
    return [word.partition("=")[0].lstrip("-+") for word in words]
