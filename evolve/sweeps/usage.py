"""Checks whether a swept script or function uses the values that it is given."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from evolve.sweeps.inside.evolve_channel import leaves


class Usage:
    """Tracks which swept values one trial's code reads, through `wandb.config` or argparse."""

    def __init__(self, config: Mapping[str, Any], varied: Collection[str]) -> None:
        self.unread: dict[str, Any] = {}
        """The settings that the code gave to W&B and did not read back."""
        self._swept = dict(leaves(config))
        self._varied = varied
        self._read: set[str] = set()
        self._used: set[str] = set()
        self._misparsed: set[str] = set()
        self._seen_reading = False

    def message(self, kind: str, values: Any) -> None:
        if kind == "settings":
            self.unread |= values
            self._used.update(values)
        elif kind == "read":
            self._seen_reading = True
            self._read.update([] if values is None else [values])
            self._used.update(self._swept if values is None else [values])
            self.unread = {
                name: value
                for name, value in self.unread.items()
                if values is not None and not _within(name, [values])
            }
        elif kind == "parsed":
            self._used.update(values["taken"])
            self._misparsed.update(values["false_as_true"])
            if self._swept.keys() & values["left"]:
                self._seen_reading = True
                self._read.update(values["options"])

    def warnings(self, reads_argv: bool = False) -> Iterator[str]:
        """Yield warnings of misparsed values and, unless the code reads argv, of unread ones."""
        for name in sorted(self._misparsed & self._swept.keys()):
            yield (
                f"evolve set --{name} to False, which argparse's type=bool reads as True. To get "
                "the same outside evolve, make it a store_true option."
            )
        if self._seen_reading and not reads_argv:
            yield from never_read(self._swept, self._varied, self._used, self._read)


def never_read(
    names: Collection[str], varied: Collection[str], used: Collection[str], read: Collection[str]
) -> Iterator[str]:
    """Yield a warning if swept parameters were not read. Constants may be mere tags."""
    others = sorted(key for key in read if not any(_within(name, [key]) for name in names))
    unused = [n for n in names if not _within(n, used) and (others or _within(n, varied))]
    if unused:
        instead = f" It read {', '.join(others[:8])}, which the sweep does not set." * bool(others)
        yield (
            f"The code was not seen to read {', '.join(unused[:8])}, so the sweep may have no "
            f"effect there.{instead} Give each parameter the name that the code reads."
        )


def _within(name: str, keys: Collection[str]) -> bool:
    return any(f"{name}.".startswith(f"{key}.") for key in keys)


def keys_read(function: Callable[..., Any]) -> set[str] | None:
    """Return the config keys that a function's source reads, or None if that is unclear."""
    try:
        source = textwrap.dedent(inspect.getsource(function))
        (tree,) = ast.parse(source).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    if not (inspect.isfunction(function) and isinstance(tree, ast.FunctionDef) and tree.args.args):
        return None
    if tree.decorator_list or "wandb" in source or "locals()" in source:
        return None
    config, keys, uses = tree.args.args[0].arg, [], 0
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) if name == config:
                uses += 1
            case ast.Subscript(ast.Name(name), ast.Constant(str(key))) | ast.Call(
                ast.Attribute(ast.Name(name), "get"), [ast.Constant(str(key)), *_]
            ) if name == config:
                keys.append(key)
    return set(keys) if len(keys) == uses else None
