"""How fast a network will train here, from the trials so far."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.objectives import Array
from evolve.core.problem import Problem
from evolve.core.trial import Trial
from evolve.strategies.variation import distance

_FORWARD_SHARE = 0.35
_RECENT = 40
_CPU_KNEE, _ACCELERATOR_KNEE = 1.5e6, 50e6
_FACTORS = 2.0 ** np.arange(-3, 7)
"""By which the knee may differ from the one expected."""


class Speed:
    """An example takes a fixed time, plus a time for each FLOP. At the knee the two are equal.

    FLOPs miss much: a network of many small operators is slow for its size. So the model's errors
    on the most similar genomes correct it.
    """

    def __init__(self, problem: Problem, data: DataInfo, trials: Sequence[Trial]) -> None:
        on_cpu = "cpu" in trials[-1].details.get("device", "cpu").lower()
        knee = _CPU_KNEE if on_cpu else _ACCELERATOR_KNEE
        self._problem, self._data = problem, data
        self._trials = trials[-_RECENT:]
        flops = np.array([self.flops(trial.genome) for trial in self._trials])
        taken = np.log([max(t.seconds, 1e-3) / self._examples(t.epochs) for t in self._trials])
        errors = taken - np.log1p(flops / (knee * _FACTORS[:, None]))
        misfit = errors.var(axis=1) * len(taken) + 0.02 * np.log2(_FACTORS) ** 2
        self.quickest = float(np.exp(taken.min())) * self._examples(1)
        """The seconds of the quickest epoch."""
        self._knee, self._errors = knee * _FACTORS[misfit.argmin()], errors[misfit.argmin()]

    def flops(self, genome: Genome) -> float:
        return self._problem.cost(genome).get("flops", 1.0)

    def relative(self, genomes: Sequence[Genome]) -> Array:
        """The seconds of an example, up to a factor. It is quick, and goes by FLOPs alone."""
        return np.asarray(1 + np.array(list(map(self.flops, genomes))) / self._knee)

    def epoch_seconds(self, genome: Genome) -> float:
        genes = self._problem.genes
        apart = np.array([distance(genes, genome, trial.genome) for trial in self._trials])
        error = np.average(self._errors, weights=(0.1 + apart) ** -3)
        return float(math.exp(error) * self.relative([genome])[0] * self._examples(1))

    def _examples(self, epochs: float) -> float:
        validated = math.ceil(epochs) * self._data.valid_size
        return epochs * self._data.train_size + _FORWARD_SHARE * validated
