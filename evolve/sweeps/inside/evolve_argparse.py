"""Reports which command-line arguments a swept script parses with argparse."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any


def listen(argparse: Any, send: Callable[..., None]) -> None:
    """Patch `argparse` so that each parse tells `send` which arguments were used or left."""
    parse = argparse.ArgumentParser.parse_known_args

    @functools.wraps(parse)
    def parse_and_tell(*args: Any, **kwargs: Any) -> Any:
        found, left = parse(*args, **kwargs)
        with contextlib.suppress(Exception):  # listening must never break the script
            taken = [word for word in sys.argv[1:] if word not in left]
            false = _names(word for word in taken if word.endswith("=False"))
            facts = {
                "taken": _names(taken),
                "left": _names(left),
                "options": list(vars(found)),
                "false_as_true": [name for name in false if vars(found).get(name) is True],
            }
            send("parsed", facts)
        return found, left

    argparse.ArgumentParser.parse_known_args = parse_and_tell


def _names(words: Iterable[str]) -> list[str]:
    return [word.partition("=")[0].lstrip("-+") for word in words]
