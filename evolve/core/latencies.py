"""The latencies that a run has measured, and what they say of other architectures."""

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
"""Standard deviations."""
_FEWEST = 3
"""Measurements, before a prediction rules a network out. One may be noise."""


class Latencies:
    """An architecture's first measurement stands, for noise is no news."""

    def __init__(
        self, genes: Sequence[Gene], key: Callable[[Genome], str], flops: Callable[[Genome], float]
    ) -> None:
        self._genes, self._key, self._flops = genes, key, flops
        self._measured: dict[str, tuple[Genome, float]] = {}
        self._trend: Trend | None = None
        self._read = 0

    def observe(self, finished: Sequence[Trial]) -> None:
        count = len(self._measured)
        for trial in finished[self._read :]:
            if (latency := trial.metrics.get("latency_ms")) is not None and not trial.guide:
                self._measured.setdefault(self._architecture(trial.genome), (trial.genome, latency))
        self._read = len(finished)
        if len(self._measured) > count:
            recent = list(self._measured.values())[-_RECENT:]
            logs = [(genome, math.log(max(latency, 1e-6))) for genome, latency in recent]
            self._trend = Trend(self._genes, self._flops, _PRIOR, logs)

    def measured(self, genome: Genome) -> float | None:
        """In milliseconds, for the same network, however it was trained."""
        found = self._measured.get(self._architecture(genome)) if self._measured else None
        return None if found is None else found[1]

    def expected(self, genomes: Sequence[Genome], doubt: float = 0.0) -> Array:
        """Each one's measurement, or else its prediction plus `doubt` standard deviations."""
        if self._trend is None:
            return np.zeros(len(genomes))
        mean, deviation = self._trend.predict(genomes)
        guesses = zip(genomes, np.exp(mean + doubt * deviation), strict=True)
        return np.array([self.measured(genome) or guess for genome, guess in guesses])

    def at_least(self, genome: Genome) -> float:
        """A latency that it is all but sure to have."""
        if len(self._measured) < _FEWEST:
            return self.measured(genome) or 0.0
        return float(self.expected([genome], -_SURE)[0])

    def _architecture(self, genome: Genome) -> str:
        trained = {name for name in genome if name.startswith("train.")} - {"train.precision"}
        return self._key({name: value for name, value in genome.items() if name not in trained})
