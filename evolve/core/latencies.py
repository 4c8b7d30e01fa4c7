"""Keeps the latencies that a run has measured, and predicts those of other architectures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from evolve.core.genes import Gene, Genome
from evolve.core.objectives import Array
from evolve.core.trend import Prior, Trend
from evolve.core.trial import Trial

_PRIOR = Prior(slope=0.7, families=0.5, noise=0.15)
_RECENT = 100
_SURE = 2.0
"""How many standard deviations below the predicted latency its lower bound lies."""
_FEWEST = 3
"""The fewest measurements needed before a prediction may rule a network out."""


class Latencies:
    """Looks up and predicts latencies.

    An architecture's first measurement is used, until one is over a limit. That can happen in int8,
    where the layers that stay in float depend on the weights.
    """

    def __init__(
        self, genes: Sequence[Gene], key: Callable[[Genome], str], flops: Callable[[Genome], float]
    ) -> None:
        self._genes, self._key, self._flops = genes, key, flops
        self._measured: dict[str, tuple[Genome, float]] = {}
        self._trend: Trend | None = None
        self._read = 0

    def observe(self, finished: Sequence[Trial]) -> None:
        changed = False
        for trial in finished[self._read :]:
            if (latency := trial.metrics.get("latency_ms")) is not None and not trial.guide:
                architecture = self._architecture(trial.genome)
                if architecture not in self._measured or trial.over_limit:
                    self._measured[architecture], changed = (trial.genome, latency), True
        self._read = len(finished)
        if changed:
            recent = list(self._measured.values())[-_RECENT:]
            logs = [(genome, math.log(max(latency, 1e-6))) for genome, latency in recent]
            self._trend = Trend(self._genes, self._flops, _PRIOR, logs)

    def measured(self, genome: Genome) -> float | None:
        """Return the latency in ms measured for this genome's architecture, or None."""
        found = self._measured.get(self._architecture(genome)) if self._measured else None
        return None if found is None else found[1]

    def expected(self, genomes: Sequence[Genome], doubt: float = 0.0) -> Array:
        """Return each genome's measured latency, or its prediction plus `doubt` deviations."""
        if self._trend is None:
            return np.zeros(len(genomes))
        mean, deviation = self._trend.predict(genomes)
        guesses = zip(genomes, np.exp(mean + doubt * deviation), strict=True)
        return np.array([self.measured(genome) or guess for genome, guess in guesses])

    def at_least(self, genome: Genome) -> float:
        """Return the genome's measured latency in ms, or else a confident lower bound on it."""
        # Without FLOPs, nothing tells a small network from the large ones that were measured.
        if len(self._measured) < _FEWEST or self._flops(genome) == 1:
            return self.measured(genome) or 0.0
        return float(self.expected([genome], -_SURE)[0])

    def _architecture(self, genome: Genome) -> str:
        trained = {name for name in genome if name.startswith("train.")} - {"train.precision"}
        return self._key({name: value for name, value in genome.items() if name not in trained})
