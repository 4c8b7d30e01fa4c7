"""What the trials so far say of every network: its error, its price and its speed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import expit, logit

from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.objectives import Array
from evolve.core.problem import Problem
from evolve.core.trend import Prior, Trend
from evolve.core.trial import Trial

_ERROR = Prior(slope=-0.45, families=0.5, noise=0.08)
_SPEED = Prior(slope=0.75, families=0.5, noise=0.15)
_TRAINING_PASSES = 4.5
"""A training step and its share of validation, in forward passes."""
_SETUP_SECONDS = 2.0
_ENOUGH_PIXELS = 128
"""Enlarging an image past this side is expected to gain nothing."""
_CUT_SATURATION = 0.5
"""A cut model gains less from more pixels than the whole, by this much in log odds and log size."""
_REACH, _FLOOR, _HALF_EPOCHS = 0.5, 0.4, 3.0
"""Fine-tuning closes up to `_REACH` of the gap between a probe's error and `_FLOOR` times the best
probe's, and half of that in `_HALF_EPOCHS`."""


def is_probe(trial: Trial) -> bool:
    return trial.budget is not None and not trial.budget.epochs


def is_scored(trial: Trial) -> bool:
    return "valid_acc" in trial.metrics and (trial.ranked or trial.over_limit) and not trial.guide


def error_of(trial: Trial, metric: str) -> float:
    return 1 - trial.metrics[metric] / 100


def _running_least(genomes: Sequence[Genome], odds: Array) -> Array:
    """Halfway to the best of its own cuts, whose features a fine-tuned network can pass on."""
    least: dict[tuple[str, int], float] = {}
    found = odds.copy()
    for row in sorted(range(len(genomes)), key=lambda row: genomes[row].get("depth", 0)):
        place = genomes[row]["model"], genomes[row]["resolution"]
        least[place] = min(least.get(place, math.inf), odds[row])
        found[row] = (odds[row] + least[place]) / 2
    return found


class Forecast:
    """Arrays with an entry for each of the `genomes`. It needs one probe."""

    def __init__(
        self,
        problem: Problem,
        data: DataInfo,
        genomes: Sequence[Genome],
        history: History,
        probes: Sequence[Trial],
    ) -> None:
        self._data = data
        error = partial(error_of, metric=problem.objectives[0].name)
        wholes = [self._whole(problem, genome) for genome in genomes]
        seen = [t for t in probes if t.genome == self._whole(problem, t.genome)] or probes
        odds = [(self._as_sharp(problem, t.genome), self._odds(error(t))) for t in seen]
        trend = Trend(problem.genes, problem.flops, _ERROR, odds)
        mean, self.doubt = trend.predict(wholes)
        self.sharp = np.array([self._as_sharp(problem, whole) == whole for whole in wholes])
        """False where a lower resolution would show as much."""
        self.odds = mean + [self._cut_odds(genome, seen) for genome in genomes]
        """The log odds of a probe's error, whose standard deviation is `doubt`."""
        self._start = expit(_running_least(genomes, self.odds))
        self.least_error = min(map(error, probes))
        paces = [
            (t.genome, math.log(max(t.details["pass_seconds"], 1e-3) / t.details["examples"]))
            for t in probes
        ]
        pace = np.exp(Trend(problem.genes, problem.flops, _SPEED, paces).predict(genomes)[0])
        self.pass_seconds = pace * (data.train_size + data.valid_size)
        self._setup_seconds = _SETUP_SECONDS + self.pass_seconds * data.folds
        self._epoch_seconds = pace * data.train_size * data.folds * _TRAINING_PASSES
        self._sizes = np.log([problem.flops(genome) for genome in genomes])
        rows = {problem.key(genome): row for row, genome in enumerate(genomes)}
        tuned = [t for t in history.complete if "promise" in t.notes and t.key in rows]
        self._rows = [rows[trial.key] for trial in tuned if not trial.imported]
        tuned = [trial for trial in tuned if not trial.imported]
        hopes = [self.epochs_in(t.seconds)[row] for t, row in zip(tuned, self._rows, strict=True)]
        lags = [
            math.log(max(h, 0.1) / max(t.epochs, 0.1)) for t, h in zip(tuned, hopes, strict=True)
        ]
        self._epoch_seconds *= np.exp(self._nearby(lags))
        self.shortfall = self._nearby([error(t) - t.notes["promise"] for t in tuned])
        """By how much finalists of about its size have missed their `tuned_error`."""

    def epochs_in(self, seconds: float) -> Array:
        return np.asarray(np.maximum(seconds - self._setup_seconds, 0) / self._epoch_seconds)

    def tuned_error(self, epochs: Array) -> Array:
        """After this much training in all."""
        gap = np.maximum(self._start - _FLOOR * self.least_error, 0)
        return np.asarray(self._start - _REACH * gap * epochs / (epochs + _HALF_EPOCHS))

    def _nearby(self, values: Sequence[float]) -> Array:
        """A mean of the finalists' values that favours those of like FLOPs, shrunk towards 0."""
        weights = np.exp(-((self._sizes[:, None] - self._sizes[self._rows]) ** 2) / 8)
        return np.asarray(weights @ np.array(values) / (weights.sum(axis=1) + 0.3))

    @staticmethod
    def _whole(problem: Problem, genome: Genome) -> Genome:
        return problem.space.completed({n: v for n, v in genome.items() if n != "depth"})

    def _as_sharp(self, problem: Problem, genome: Genome) -> Genome:
        """The same network at the least resolution that shows as much."""
        enough = max(_ENOUGH_PIXELS, min(self._data.height, self._data.width))
        sides = next(gene for gene in problem.genes if gene.name == "resolution").levels
        lower = (
            genome | {"resolution": s} for s in sides or () if enough <= s < genome["resolution"]
        )
        return next(filter(problem.space.valid, lower), genome)

    def _odds(self, error: float) -> float:
        least = 0.5 / (self._data.valid_size * self._data.folds + 1)
        return float(logit(min(max(error, least), 1 - least)))

    def _cut_odds(self, genome: Genome, probes: Sequence[Trial]) -> float:
        """What its depth cost in the same model's probe at the nearest resolution."""
        depth, resolution = str(genome.get("depth")), genome["resolution"]
        known = [
            (math.log(resolution / t.genome["resolution"]), t)
            for t in probes
            if t.genome["model"] == genome["model"] and depth in t.details["probes"]
        ]
        if not known:
            return 0.0
        growth, trial = min(known, key=lambda pair: abs(pair[0]))
        cut = self._odds(1 - trial.details["probes"][depth] / 100)
        whole = self._odds(error_of(trial, "valid_acc"))
        return cut - whole + _CUT_SATURATION * max(growth, 0)
