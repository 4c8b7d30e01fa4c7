"""Forecasting the error that a network would reach with more training."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.objectives import Array, Objective
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.core.trend import Prior, Trend
from evolve.core.trial import Trial
from evolve.strategies.deadline.timing import Speed

ENOUGH_EPOCHS = 160
"""On CIFAR-10, a small network scored the same after 160 epochs as after 400."""
_EXAMPLES, _POWER = 30_000, 0.7
"""After n examples, the error is its floor times 1 + (30,000 / n) ** 0.7. That fits networks of
1 to 30 MFLOPs on CIFAR-10, on a fifth of it, and on Fashion-MNIST."""
_KEPT = 0.5
"""What a donor's examples are worth. A lineage of four trials scored 1.6 points under one trial."""
_FLOOR = Prior(slope=-0.13, families=0.08, noise=0.03, slope_doubt=0.04)
"""The floor against FLOPs, as the best designs have it from 1 to 342 MFLOPs on CIFAR-10."""
_SATURATION = 10_000
"""FLOPs for each training example, past which a larger network gains ever less. On 40,000 images,
nothing was measured above about 400 MFLOPs."""
_CURVE_DOUBT = 0.25
"""The relative error of a correction for short training."""


def error_of(trial: Trial, score: Objective) -> float:
    """Give how far a trial's score is from perfect, as a positive number."""
    value = trial.metrics[score.name]
    if not score.maximize:
        return max(value, 1e-6)
    perfect = 100 if score.name in NeuralSpace.metrics or value > 1 else 1
    return max(1 - value / perfect, 0) + 0.002  # a perfect score must not seem infinitely good


def enough_epochs(data: DataInfo) -> int:
    """Give the epochs after which training gains nothing. Unlabelled examples make them more."""
    return ENOUGH_EPOCHS * (data.train_size + data.unlabeled_size) // data.train_size


def examples_behind(trial: Trial, data: DataInfo) -> float:
    """Count the examples that would have trained a new network as far as this trial's."""
    return (trial.epochs + _KEPT * trial.inherited * trial.prior_epochs) * data.train_size


class Curves:
    """Learns each network's floor: the error that it would have after endless training."""

    def __init__(
        self, problem: Problem, data: DataInfo, score: Objective, trials: Sequence[Trial]
    ) -> None:
        """Fit the floors to `trials`, which should hold at most one trial for each network."""
        self._data = data
        errors = np.array([error_of(trial, score) for trial in trials])
        excess = self.log_excess(np.array([examples_behind(trial, data) for trial in trials]))
        floors = np.log(errors) - excess
        sampling = 1 / (np.minimum(errors, 1) * data.valid_size * data.folds + 1)
        variances = sampling + (_CURVE_DOUBT * excess) ** 2
        measured = [(trial.genome, floor) for trial, floor in zip(trials, floors, strict=True)]

        def useful_flops(genome: Genome) -> float:
            return 1 / (1 / problem.flops(genome) + 1 / (_SATURATION * data.train_size))

        self._trend = Trend(problem.genes, useful_flops, _FLOOR, measured, variances)
        trust = _FLOOR.noise**2 / (_FLOOR.noise**2 + variances)
        self._own = {t.key: (f, w) for t, f, w in zip(trials, floors, trust, strict=True)}

    def log_floors(self, genomes: Sequence[Genome], keys: Sequence[str]) -> tuple[Array, Array]:
        """Give the mean and the standard deviation of each network's log floor."""
        means, doubts = self._trend.predict(genomes)
        floors, trust = np.array([self._own.get(key, (0.0, 0.0)) for key in keys]).T
        return means + trust * (floors - means), doubts

    def log_excess(self, examples: Array) -> Array:
        """Give the logarithm of the error over the floor, after these numbers of examples."""
        size = self._data.train_size
        useful = np.clip(examples, 1, enough_epochs(self._data) * size)
        return np.asarray(np.log1p((max(_EXAMPLES, size / 2) / useful) ** _POWER))


class Candidates:
    """Networks that could train next, as arrays with an entry for each."""

    def __init__(
        self,
        genomes: Sequence[Genome],
        keys: Sequence[str],
        donors: Sequence[Trial | None],
        curves: Curves,
        speed: Speed,
        data: DataInfo,
    ) -> None:
        """A network's donor is the trial whose weights it would go on from."""
        self.genomes, self.keys, self.donors, self._curves = genomes, keys, donors, curves
        self.floors, self.doubts = curves.log_floors(genomes, keys)
        self._size = data.train_size
        self._epoch_seconds = speed.seconds_per_example(genomes) * data.train_size
        self.startups = np.array([speed.restart if donor else speed.startup for donor in donors])
        self._behind = np.array([_KEPT * examples_behind(d, data) if d else 0 for d in donors])
        self.enough_seconds = self.startups + enough_epochs(data) * self._epoch_seconds
        """The length of a trial after which more training would gain nothing."""

    def epochs_in(self, seconds: float) -> Array:
        """Forecast each one's epochs in a trial of this length."""
        return np.asarray(np.maximum(seconds - self.startups, 0) / self._epoch_seconds)

    def log_errors(self, seconds: float) -> Array:
        """Forecast each one's log error after a trial of this length, if that is long enough."""
        examples = self._behind + self._size * self.epochs_in(seconds)
        errors = self.floors + self._curves.log_excess(examples)
        return np.where(seconds >= 2 * self.startups, errors, math.inf)
