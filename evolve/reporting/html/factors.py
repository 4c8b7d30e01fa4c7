"""Encode a gene's values as inputs for the model behind gene importance.

The report runs none of a run's code, so a gene's kind and scale are inferred from its values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evolve.core.objectives import Array

EARLY_TRIALS = 12
"""How many of a run's first trials are taken to be random draws from the whole space."""
_MOST_CHOICES, _MOST_LEVELS = 32, 12
_HARMONICS = np.arange(1, 4)


@dataclass(frozen=True)
class Factor:
    """One gene's values, encoded as the (places, bases) pairs that `Inputs.of` takes."""

    tried: tuple[Array, Array]
    """The encoded values, with a row for each trial. An inactive gene's row is all zero."""
    even: tuple[Array, Array]
    """Rows that cover the gene's range evenly, and are inactive as often as the trials' are."""


def make_factor(values: Sequence[float | str | None], draws: int) -> Factor:
    """Encode a gene that has at least two values. None stands for a trial where it is inactive."""
    given = [value for value in values if value is not None]
    count = round(draws * len(given) / len(values))
    quantiles = (np.arange(count) + 0.5) / max(count, 1)
    if any(isinstance(value, str) for value in given):
        choices = [choice for choice, _ in Counter(given).most_common(_MOST_CHOICES)]
        chosen = np.array([[value == choice for choice in choices] for value in given])
        spread = np.eye(len(choices))[(quantiles * len(choices)).astype(int)]
        tried, even = _categorical(chosen), _categorical(spread)
    else:
        tried, even = map(_ordered, _unit_positions(np.array(given, dtype=float), quantiles))
    active = np.array([value is not None for value in values])
    return Factor(_padded(tried, active), _padded(even, np.arange(draws) < count))


def _unit_positions(numbers: Array, quantiles: Array) -> tuple[Array, Array]:
    """Scale a gene's values, and these quantiles of their range, to lie between 0 and 1."""
    levels, ranks = np.unique(numbers, return_inverse=True)
    if len(levels) <= min(_MOST_LEVELS, len(numbers) / 2):
        return ranks / (len(levels) - 1), np.floor(quantiles * len(levels)) / (len(levels) - 1)
    shares = numbers / np.abs(numbers).max()  # so that no difference overflows
    scaled = np.log(shares) if _is_logarithmic(shares) else shares
    return (scaled - scaled.min()) / np.ptp(scaled), quantiles


def _is_logarithmic(numbers: Array) -> bool:
    """Test whether the earliest values are likelier as log-uniform draws than as uniform ones."""
    if numbers.min() <= 0:
        return False
    logs = np.log(numbers)
    return bool(np.exp(logs[:EARLY_TRIALS].mean()) * np.ptp(logs) < np.ptp(numbers))


def _categorical(one_hot: Array) -> tuple[Array, Array]:
    centred = (one_hot - 1 / one_hot.shape[1]) / 2
    return centred, centred


def _ordered(positions: Array) -> tuple[Array, Array]:
    column = positions[:, None]
    return column - 0.5, np.cos(np.pi * column * _HARMONICS) / (2 * _HARMONICS)


def _padded(parts: tuple[Array, Array], active: NDArray[np.bool_]) -> tuple[Array, Array]:
    """Insert rows of zeros wherever `active` is false."""
    places, bases = (np.zeros((len(active), part.shape[1])) for part in parts)
    places[active], bases[active] = parts
    return places, bases
