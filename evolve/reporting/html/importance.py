"""Estimate how much a metric depends on each gene.

A Gaussian process is fitted to the trials. A gene's importance is its total-effect index in that
model (Sobol, 2001), with every gene spread evenly over the range that was tried. Spreading them
evenly keeps the answer from depending on where the search spent its trials.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from evolve.core.objectives import Array
from evolve.core.trial import Trial
from evolve.reporting.html.factors import EARLY_TRIALS, Factor, make_factor
from evolve.reporting.html.values import cell
from evolve.strategies.surrogate.process import Indices, Inputs, Process, fit_kernel
from evolve.strategies.surrogate.warp import Warp, spread_of

_FEWEST_TRIALS, _MOST_TRIALS, _MOST_KERNEL_TRIALS = 12, 500, 150
_FOLDS = 5
_DRAWS = 256
_LEAST_EXPLAINED = 0.3
_CLOSE = 0.75
"""A gene with over this share of the largest effect makes the ranking unsure."""
_FENCE = 6
"""Losses are capped at this many times a typical loss's distance from the best."""
_HUGE = 1e300
"""Losses are bounded by this, so that their differences do not overflow."""
_COSTS = ("flops", "params")


def importance(
    trials: Sequence[Trial], metric: str, genes: Sequence[str], maximize: bool = False
) -> dict[str, Any] | None:
    """Rank the genes by their effect on a metric. Return None for too few or identical trials.

    In the result, `genes` pairs each varying gene's position in the given list with its share of
    the variance, largest first. The position -1 is `lineage_epochs`, which competes with the genes
    where weights were inherited. `explained` is the model's R² on held-out trials, and `doubt` is
    a sentence that says why the ranking cannot be relied on, or None.
    """
    every_loss = final_losses(trials, metric, maximize)
    scored = _thinned(np.flatnonzero(~np.isnan(every_loss)), _MOST_TRIALS)
    if len(scored) < _FEWEST_TRIALS:
        return None
    losses = _capped(every_loss[scored])
    factors = _factors([trials[row] for row in scored], metric, genes)
    if not factors or not np.ptp(losses):
        return None

    inputs = Inputs.of([factor.tried for factor in factors.values()])
    probes = _probes(list(factors.values()))
    shares = _total_effects(_fit(inputs, losses, np.arange(len(losses))), probes)
    folds = np.random.default_rng(0).permutation(len(losses)) % _FOLDS
    predicted, leaders = np.zeros(len(losses)), {shares.argmax()}
    for fold in range(_FOLDS):
        predict = _fit(inputs, losses, np.flatnonzero(folds != fold))
        predicted[folds == fold] = predict(inputs[np.flatnonzero(folds == fold)])
        leaders.add(_total_effects(predict, probes).argmax())
    explained = max(0.0, float(1 - np.mean((predicted - losses) ** 2) / losses.var()))
    ranked = zip(factors, (explained * shares).round(4).tolist(), shares, strict=True)
    return {
        "trials": len(losses),
        "explained": round(explained, 4),
        "genes": [(gene, share) for gene, share, _ in sorted(ranked, key=lambda row: -row[2])],
        "doubt": _doubt(explained, shares, len(leaders)),
    }


def final_losses(trials: Sequence[Trial], metric: str, maximize: bool = False) -> Array:
    """Give each trial's final value of a metric, negated if it is maximised, or NaN if unknown.

    A pruned trial is taken to improve as the median complete trial did from the same report on,
    but not beyond the best. A trial that diverged counts as the worst.
    """
    sign = -1 if maximize else 1
    complete = [trial for trial in trials if trial.ranked and metric in trial.metrics]
    best = min((sign * trial.metrics[metric] for trial in complete), default=-np.inf)

    @cache
    def change_after(reports: int) -> float:
        rests = ((t.metrics[metric], t.curves.get(metric, [])[reports - 1 :]) for t in complete)
        changes = [final - rest[0] for final, rest in rests if rest and rest[0] is not None]
        return statistics.median_low(changes) if reports and changes else 0.0

    def loss(trial: Trial) -> float:
        curve = trial.curves.get(metric, [])
        if trial.guide or trial.state == "running":
            return np.nan
        if metric not in trial.metrics:
            return np.inf if curve and curve[-1] is None else np.nan
        if trial.state == "pruned" and curve:
            return max(best, sign * (trial.metrics[metric] + change_after(len(curve))))
        return np.nan if trial.state == "failed" else sign * trial.metrics[metric]

    losses = np.array([loss(trial) for trial in trials], dtype=float)
    finite = losses[np.isfinite(losses)]
    return np.asarray(np.minimum(losses, finite.max() if finite.size else np.nan))


def _thinned(rows: Indices, most: int) -> Indices:
    """Keep the earliest rows, where a search explores most widely, and an even spread of others."""
    if len(rows) <= most:
        return rows
    early = most // 4
    return np.hstack(
        [rows[:early], rows[np.linspace(early, len(rows) - 1, most - early, dtype=int)]]
    )


def _capped(losses: Array) -> Array:
    """Cap the worst losses, so that one huge loss does not become all that there is to explain."""
    bounded = np.clip(losses, -_HUGE, _HUGE)
    heights = bounded - bounded.min()
    # The later trials of a search that has converged say little about what a typical loss is.
    typical = max(spread_of(heights), float(np.median(heights[:EARLY_TRIALS])))
    return np.asarray(np.minimum(heights, _FENCE * typical) / typical).round(9)


def _factors(trials: Sequence[Trial], metric: str, genes: Sequence[str]) -> dict[int, Factor]:
    """Encode each gene that varies, under its position in `genes`."""
    columns = {
        position: [cell(t.genome[name]) if name in t.genome else None for t in trials]
        for position, name in enumerate(genes)
    }
    if metric not in _COSTS and any(trial.prior_epochs for trial in trials):
        # A pruned trial's loss is the one expected after a whole training.
        usual = float(np.median([trial.epochs for trial in trials if trial.ranked] or [0]))
        columns[-1] = [t.lineage_epochs if t.ranked else t.prior_epochs + usual for t in trials]
    varying = (position for position, values in columns.items() if len({*values} - {None}) > 1)
    return {position: make_factor(columns[position], _DRAWS) for position in varying}


def _probes(factors: Sequence[Factor]) -> list[Inputs]:
    """Draw genomes evenly, and then the same genomes with each gene in turn drawn again."""
    rng = np.random.default_rng(0)

    def drawn(factor: Factor) -> tuple[Array, Array]:
        (places, bases), order = factor.even, rng.permutation(_DRAWS)
        return places[order], bases[order]

    base = list(map(drawn, factors))
    redrawn = ([*base[:n], drawn(factor), *base[n + 1 :]] for n, factor in enumerate(factors))
    return [Inputs.of(base), *map(Inputs.of, redrawn)]


def _fit(inputs: Inputs, losses: Array, rows: Indices) -> Callable[[Inputs], Array]:
    """Fit a Gaussian process to these rows, and return the function that predicts losses."""
    few = _thinned(rows, _MOST_KERNEL_TRIALS)
    kernel = fit_kernel(inputs[few], losses[few])
    warp = Warp.of(losses[rows], kernel.depth)
    process = Process(kernel, inputs[rows], warp(losses[rows]))
    return lambda asked: np.clip(warp.invert(process.mean(asked)), losses.min(), losses.max())


def _total_effects(predict: Callable[[Inputs], Array], probes: Sequence[Inputs]) -> Array:
    """Estimate each gene's total-effect index by Jansen's formula (1999)."""
    base, *redrawn = map(predict, probes)
    return np.asarray(np.minimum(np.mean((redrawn - base) ** 2, axis=1) / (2 * base.var() or 1), 1))


def _doubt(explained: float, shares: Array, leaders: int) -> str | None:
    """Say why the ranking is unsure, if it is. `leaders` counts the genes that led in some fit."""
    if explained < _LEAST_EXPLAINED:
        return "The ranking is unsure, because the genes explain too little."
    if leaders > 1 or np.sum(shares > _CLOSE * shares.max()) > 1:
        return "The ranking is unsure, because another gene may matter as much as the first."
    return None
