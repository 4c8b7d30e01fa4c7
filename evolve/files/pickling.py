"""Pickling a user's code for a worker, with whatever a script or a notebook defined."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from typing import Any

import cloudpickle

_CACHED = type(functools.cache(print))


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle sends a cached function by its name, even one that no worker can import."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED and (
            value.__module__ == "__main__" or "<" in getattr(value, "__qualname__", "<")
        ):
            given = value.cache_parameters()
            return _cached, (value.__wrapped__, given["maxsize"], given["typed"])
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], maxsize: int | None, typed: bool) -> Callable[..., Any]:
    return functools.lru_cache(maxsize, typed)(function)
