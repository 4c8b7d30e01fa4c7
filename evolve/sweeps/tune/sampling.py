"""Calls the functions that a Tune `param_space` gives to `tune.sample_from`."""

from __future__ import annotations

import json
import logging
import random
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from ray.tune.search import sample
from ray.tune.search.variant_generator import assign_value

from evolve.errors import UsageError
from evolve.sweeps.tune.layout import Layout, Pending
from evolve.sweeps.tune.values import is_literal, python_value

_DRAWS = 4000
"""How many draws estimate a function's distribution. A value rarer than this may be missed."""
_REPEATED = 30


def independent_draws(domain: sample.Function) -> list[Any] | None:
    """Draw many values, if the function ignores the config and a run can store what it returns."""

    def draws(count: int) -> list[Any]:
        config = [None] * domain.pass_config  # any use of it raises
        with _seeded(0):
            return [python_value(domain.func(*config)) for _ in range(count)]

    with suppress(Exception):
        if is_literal(draws(1)[0]):
            drawn = draws(_DRAWS)
            if all(map(is_literal, drawn)) and drawn[:_REPEATED] == draws(_REPEATED):
                return drawn
    return None


def complete_config(
    layout: Layout, values: Mapping[str, Any], objects: Sequence[Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return Tune's config for the parameters' values, and what each `sample_from` gave in it."""
    config, pending = layout.arrange(values, objects)
    drawn = {_name(call): _draw(call, config, values, objects)[0] for call in pending}
    return config, {name: v if is_literal(v) else type(v).__name__ for name, v in drawn.items()}


def random_functions(
    layout: Layout, samples: Iterable[Mapping[str, Any]], objects: Sequence[Any]
) -> set[int]:
    """Try each `sample_from` on some configs, and return the numbers of those that draw at random.

    Raises UsageError if one fails, or would give another value when its trial is tried again.
    """
    found = set()
    for values in samples:
        config, pending = layout.arrange(values, objects)
        for call in pending:
            (first, _), (second, is_random) = (_draw(call, config, values, objects) for _ in "12")
            if is_literal(first) and first != second:
                raise UsageError(
                    f"The tune.sample_from of {_name(call)!r} gave {first!r:.40} and then "
                    f"{second!r:.40} from one seed, so a trial could not be resumed. Draw with "
                    "`random` or `np.random`'s functions, or use a domain such as tune.uniform."
                )
            if is_random:
                found.add(call.number)
    return found


def _draw(
    call: Pending, config: dict[str, Any], values: Mapping[str, Any], objects: Sequence[Any]
) -> tuple[Any, bool]:
    """Put a function's value in the config. Return it, and whether it used a random generator."""
    seed, value = call.seed, objects[call.number]
    if seed is None:
        seed = zlib.crc32(json.dumps([call.number, values], sort_keys=True).encode())
    try:
        with _seeded(seed):
            before = _states()
            while isinstance(value, sample.Domain):
                value = value.sample(config=config)
            is_random = _states() != before
    except Exception as error:
        raise UsageError(
            f"The tune.sample_from of {_name(call)!r} raised {error!r:.200}. It gets the config, "
            "in which only the sample_from functions above it have been called."
        ) from error
    assign_value(config, call.keys, value)
    return python_value(value), is_random


def _name(call: Pending) -> str:
    return ".".join(map(str, call.keys))


def _states() -> tuple[Any, ...]:
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), *position


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators for the block, and then put them back."""
    python, numpy = random.getstate(), np.random.get_state()
    tunes_log = logging.getLogger(sample.__name__)  # it warns at each call of a `lambda spec:`
    was_disabled, tunes_log.disabled = tunes_log.disabled, True
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        tunes_log.disabled = was_disabled
