"""Pickles a user's code for a worker, including what a script or a notebook defined."""

from __future__ import annotations

import functools
import io
import linecache
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

_CACHED = type(functools.cache(print))


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that also handles cached functions and keeps source lines.

    cloudpickle sends a cached function by its name, even one that no worker can import. It also
    drops the file name from code, which leaves a traceback without files and source lines.
    """

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED and (
            value.__module__ == "__main__" or "<" in getattr(value, "__qualname__", "<")
        ):
            given = value.cache_parameters()
            return _cached, (value.__wrapped__, given["maxsize"], given["typed"])
        if type(value) is CodeType:
            make, arguments = self.dispatch_table[CodeType](value)
            return _code, (
                make,
                arguments,
                value.co_filename,
                linecache.getlines(value.co_filename),
            )
        return super().reducer_override(value)


def _code(make: Callable[..., CodeType], arguments: Any, file: str, lines: list[str]) -> CodeType:
    """Rebuild a code object, and register its source lines so that tracebacks show them."""
    if lines:
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return make(*arguments).replace(co_filename=file)


def _cached(function: Callable[..., Any], maxsize: int | None, typed: bool) -> Callable[..., Any]:
    return functools.lru_cache(maxsize, typed)(function)
