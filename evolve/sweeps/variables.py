"""Compares and restores the variables of the user's modules, which a worker imports afresh."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import inspect
import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from evolve.files.sources import is_users

MISSING = object()
_ATOMS = (bool, int, float, complex, str, bytes, range, type(None), PurePath, enum.Enum, np.generic)
_MOST_VALUES = 10_000
_MOST_BYTES = 1_000_000
_MOST_LEVELS = 20


def users_modules() -> dict[str, ModuleType]:
    """Return the imported modules that are the user's own, by name, without `__main__`."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and not name.startswith("__")
        if is_users(name, vars(module).get("__file__"))
    }


def variables(name: str, module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yield a module's globals and class attributes, as (`module:name`, value) pairs."""
    for key, value in list(vars(module).items()):
        if key.startswith("__") or isinstance(value, ModuleType):
            continue
        yield f"{name}:{key}", value
        if type(value) is type and value.__module__ == module.__name__:
            inner = ((k, v) for k, v in vars(value).items() if not k.startswith("_"))
            yield from ((f"{name}:{key}.{k}", v) for k, v in inner)


def names_used(function: Any, modules: Mapping[str, ModuleType]) -> set[str]:
    """List the names in a function's code, and in all of the user's code that it leads to."""
    return {name for code in code_used(function, modules) for name in code.co_names}


def code_used(function: Any, modules: Mapping[str, ModuleType]) -> Iterator[CodeType]:
    """Yield a function's code, and all code in `__main__` and `modules` that it leads to."""
    names: set[str] = set()
    seen: dict[int, Any] = {}
    scopes = [vars(module) for module in (*modules.values(), sys.modules["__main__"])]
    waiting = [function]
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen[id(item)], kind = item, type(item)
        if kind is CodeType:
            yield item
            new = set(item.co_names) - names
            names |= new
            waiting += [constant for constant in item.co_consts if type(constant) is CodeType]
            waiting += [scope[name] for scope in scopes for name in new if name in scope]
        elif kind is partial:
            waiting += [item.func, *item.args, *item.keywords.values()]
        elif kind in (MethodType, staticmethod, classmethod, property):
            waiting += [getattr(item, part, None) for part in ("__func__", "__self__", "fget")]
        elif kind is FunctionType:
            waiting.append(vars(item).get("__wrapped__"))
            if item is function or item.__module__ in (*modules, "__main__"):
                waiting.append(item.__code__)
        elif not issubclass(kind, type):
            waiting += [kind, inspect.getattr_static(item, "__wrapped__", None)]
        elif item.__module__ in (*modules, "__main__"):
            waiting += [*vars(item).values(), *item.__bases__]


def bound_values(function: Any) -> Iterator[tuple[str, str]]:
    """Yield the name and hash of each plain value that a partial, closure or object holds.

    Lists and objects are left out, since trials collect their results in such things.
    """
    values: dict[str, Any] = {}
    if isinstance(function, partial):
        values = {str(place): value for place, value in enumerate(function.args)}
        values, function = values | function.keywords, function.func
    if type(function) is FunctionType and is_users("", function.__code__.co_filename):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # the variable has no value yet
                values[name] = cell.cell_contents
    elif _is_record(owner := getattr(function, "__self__", function)):
        values |= vars(owner)
    for name, value in values.items():
        if isinstance(value, (*_ATOMS, tuple, dict)):
            digest, is_plain = fingerprint(value)
            if is_plain:
                yield name, digest


def fingerprint(value: Any) -> tuple[str, bool]:
    """Return a hash of `value` that is stable across processes, and whether it is plain data.

    For anything that is not plain data, only the type and shape are hashed.
    """
    plain, counted = True, itertools.count()

    def form(item: Any, depth: int) -> str:
        nonlocal plain
        kind = type(item)
        if next(counted) < _MOST_VALUES and depth < _MOST_LEVELS:
            if isinstance(item, _ATOMS):
                return hex(item) if type(item) is int else ascii(item)
            if kind is np.ndarray and item.nbytes < _MOST_BYTES and item.dtype != object:
                return f"{item.shape}{item.dtype}{item.tobytes().hex()}"
            if (parts := _parts(item)) is not None and len(parts) < _MOST_VALUES:
                forms = [form(part, depth + 1) for part in parts]
                return f"{kind.__name__}{sorted(forms) if kind in (set, frozenset) else forms}"
        plain = False
        if inspect.isroutine(item) or inspect.isclass(item):
            return str(getattr(item, "__qualname__", ""))
        return f"{kind.__name__}{item.shape if hasattr(kind, 'shape') else ''}"

    return hashlib.sha256(form(value, 0).encode(errors="replace")).hexdigest()[:8], plain


def _parts(item: Any) -> Any:
    if isinstance(item, dict):
        return item.items()
    if isinstance(item, list | tuple | set | frozenset):
        return item
    return vars(item).items() if _is_record(item) else None


def _is_record(item: Any) -> bool:
    """Return whether `item` is a config object: a namespace, dataclass or user's object."""
    kind = type(item)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    known = kind in (Namespace, SimpleNamespace) or dataclasses.is_dataclass(kind)
    return (known or is_users(kind.__module__, file)) and bool(getattr(item, "__dict__", None))


def owner_of(name: str) -> tuple[Any, str]:
    """Return the module or class (None if not loaded) that holds `module:name`, and the key."""
    module, _, path = name.partition(":")
    kind, _, key = path.rpartition(".")
    owner = sys.modules.get(module)
    return getattr(owner, kind, None) if kind else owner, key


def assign(owner: Any, key: str, value: Any) -> None:
    """Set `owner.key` to `value`, in place if possible, since others may hold the object."""
    old = vars(owner).get(key)
    if type(old) is not type(value):
        setattr(owner, key, value)
    elif isinstance(old, list):
        old[:] = value
    elif isinstance(old, dict | set):
        old.clear()
        old.update(value)
    elif _is_record(old) and not isinstance(old, _ATOMS):
        vars(old).update(vars(value))
    else:
        setattr(owner, key, value)


def differing(digests: Mapping[str, str]) -> Iterator[str]:
    """Yield the names of the loaded variables whose values do not match their digests."""
    for name, digest in digests.items():
        owner, key = owner_of(name)
        if owner is not None and fingerprint(vars(owner).get(key, MISSING))[0] != digest:
            yield name
