"""Which genes an objective depends on, by permutation importance (Breiman, 2001).

It works from the genomes' values alone, so it needs neither the space nor its gene declarations.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from evolve.core.objectives import Array
from evolve.core.trial import Trial
from evolve.reporting.html.values import cell

_FEWEST_TRIALS, _MOST_TRIALS = 12, 1500
_MOST_CHOICES = 32
_FOLDS, _TREES = 4, 30
_SHUFFLED_ROWS = 400
"""Few trials are shuffled several times, until each gene's figure rests on about this many."""
_COSTS = ("flops", "params")


def importance(trials: Sequence[Trial], metric: str, genes: Sequence[str]) -> dict[str, Any] | None:
    """What a forest explains of the metric's ranks on unseen trials, and how much each gene adds.

    `genes` pairs a position in the given list with the share of the variance that is lost when
    that gene is shuffled. The position -1 is `lineage_epochs`, which competes with the genes
    where weights were inherited. None if too few trials are complete, or if nothing varies.
    """
    rng = np.random.default_rng(0)
    complete = [trial for trial in trials if trial.ranked]
    sample = [complete[n] for n in rng.permutation(len(complete))[:_MOST_TRIALS]]
    if len(sample) < _FEWEST_TRIALS:
        return None
    blocks = {
        position: _encode([cell(t.genome[name]) if name in t.genome else None for t in sample])
        for position, name in enumerate(genes)
    }
    if metric not in _COSTS and any(trial.prior_epochs for trial in sample):
        blocks[-1] = _encode([trial.lineage_epochs for trial in sample])
    blocks = {position: block for position, block in blocks.items() if np.ptp(block, axis=0).any()}
    # Ranks, so that one diverged loss does not become all that there is to explain.
    target = _ranks([trial.metrics[metric] for trial in sample])
    if not blocks or not target.var():
        return None
    error, *shuffled = _errors(list(blocks.values()), target, rng) / target.var()
    losses = [(n, round(max(0.0, e - error), 4)) for n, e in zip(blocks, shuffled, strict=True)]
    return {
        "trials": len(sample),
        "explained": round(max(0.0, 1 - error), 4),
        "genes": sorted(losses, key=lambda pair: -pair[1]),
    }


def _ranks(values: Sequence[Any]) -> Array:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _encode(values: Sequence[float | str | None]) -> Array:
    """Numbers as one column, with an inactive gene below them all; else a column per choice."""
    if not any(isinstance(value, str) for value in values):
        return _ranks([-np.inf if value is None else value for value in values])[:, None]
    choices = [choice for choice, _ in Counter(values).most_common(_MOST_CHOICES)]
    return np.array([[value == choice for choice in choices] for value in values], dtype=float)


def _errors(blocks: list[Array], target: Array, rng: np.random.Generator) -> Array:
    """The cross-validated squared error: as it is, and then with each block shuffled in turn."""
    from sklearn.ensemble import ExtraTreesRegressor  # a second to import, and not always needed

    features = np.hstack(blocks).astype(np.float32)
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    folds = np.arange(len(target)) % _FOLDS
    repeats = max(1, _SHUFFLED_ROWS // len(target))
    errors = np.zeros(1 + len(blocks))
    for fold in range(_FOLDS):
        forest = ExtraTreesRegressor(_TREES, min_samples_leaf=2, max_features=0.5, random_state=0)
        forest.fit(features[folds != fold], target[folds != fold])
        held = np.repeat(np.flatnonzero(folds == fold), repeats)
        others = features[rng.integers(len(target), size=len(held))]
        cases = [np.where(owner == n, others, features[held]) for n in range(-1, len(blocks))]
        predicted = forest.predict(np.vstack(cases)).reshape(len(cases), len(held))
        errors += ((predicted - target[held]) ** 2).sum(axis=1)
    return errors / (len(target) * repeats)
