"""Finds the parameters and variables that decide which rows a trial validates on."""

from __future__ import annotations

import hashlib
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from evolve.sweeps.parameters import Parameter

_SHARE = "(size|frac|fraction|ratio|share|pct|percent|percentage|prop|proportion|portion)"
_ROWS = "(samples|rows|examples|points)"
_PART = "(val|valid|validation|dev|test|eval|train|training|data)"
_WHICH = "(set|file|files|path|dir|csv|name|id|ids|idx|index|indices|subjects?|year|start|end)"
_SPLIT_NAME = re.compile(
    r"\b(\w*seeds?|k?folds?|nfolds?|splits?|cv|rng|random state|hold ?out|held ?out|leave out"
    r"|left out|partition|subset|stratif\w+|dataset|repeat|repetition|replicate|rep"
    rf"|{_PART} ({_SHARE}|{_ROWS}|{_WHICH})|(n|num|max) ({_PART}|{_ROWS}))\b(?! (steps|epochs))"
    r"|^(data|run|run id|trial|subject)$"
)
_HOLDERS = ("indices", "tensors", "dataset", "sampler", "index")
"""The attributes in which torch's data sets and loaders, and pandas' tables, keep their rows."""
_SAMPLE_SIZE = 1000
_FEWEST_ROWS = 16
_MOST_LEVELS = 4


def chooses_split(parameter: Parameter) -> bool:
    """Return whether a parameter may change the data split, and so must block inheritance.

    It may if it says `inherit: false`, or is named like a seed, fold or split. A wrong yes only
    keeps two lineages apart, so names are matched generously.
    """
    if parameter.inherit is not None:
        return not parameter.inherit
    return is_named_like_split(parameter.gene.name)


def is_named_like_split(name: str) -> bool:
    """Return whether a parameter's name is like that of a seed, a fold or a split."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return bool(_SPLIT_NAME.search(" ".join(words).lower()))


def data_digests(function: Callable[..., Any]) -> dict[str, str]:
    """Digest the arrays and data sets that a function finds in its globals, closure and partial.

    They were made before evolve could seed anything, so a split among them may come out otherwise
    when the user's program is started again.
    """
    inner = inspect.unwrap(getattr(function, "func", function))
    known = {**getattr(inner, "__globals__", {}), **getattr(function, "keywords", {})}
    known |= {f"argument {n}": value for n, value in enumerate(getattr(function, "args", ()))}
    with suppress(TypeError, ValueError):  # it is no plain function, or a cell is still empty
        known |= inspect.getclosurevars(inner).nonlocals
    digests = {}
    for name, value in known.items():
        with suppress(Exception):  # users' objects may raise anything when looked at
            if not name.startswith("_") and (rows := _sample_rows(value, _MOST_LEVELS)):
                digests[name] = hashlib.sha256(repr(rows).encode()).hexdigest()[:8]
    return digests


def _sample_rows(value: Any, levels: int) -> list[Any]:
    """Return some values from every array and long list within an object, in a fixed order."""
    if not levels or isinstance(value, type) or inspect.ismodule(value) or callable(value):
        return []
    if hasattr(value, "shape") and hasattr(value, "tolist"):
        if not value.shape or len(value) < _FEWEST_ROWS or getattr(value, "requires_grad", False):
            return []
        firsts = getattr(value, "array", value)[:_SAMPLE_SIZE]
        flat = firsts.reshape(-1) if len(value.shape) > 1 else firsts
        return list(flat[:: len(flat) // _SAMPLE_SIZE + 1].tolist())
    if isinstance(value, list | tuple) and len(value) >= _FEWEST_ROWS:
        return [item for item in value[:_SAMPLE_SIZE] if isinstance(item, int | str)]
    if isinstance(value, Mapping):
        parts = list(value.values()) if len(value) < _FEWEST_ROWS else []
    elif isinstance(value, list | tuple):
        parts = list(value)
    else:
        parts = [getattr(value, name, None) for name in _HOLDERS]
    return [row for part in parts if part is not None for row in _sample_rows(part, levels - 1)]
