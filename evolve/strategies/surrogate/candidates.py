"""Collects the candidate genomes for one proposal, and ranks them by expected gain."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.spatial.distance import cdist

from evolve.core.genes import Genome
from evolve.core.objectives import Array
from evolve.strategies.surrogate.encoding import Encoding, fingerprints
from evolve.strategies.surrogate.features import Features
from evolve.strategies.surrogate.hypervolume import OpenRegion, nondominated, reference_point
from evolve.strategies.surrogate.lineage import LineageBonus
from evolve.strategies.surrogate.model import Model

Parents = tuple[int, ...]
Effort = Callable[[Sequence[Genome]], Array]
"""A function that estimates each genome's training time, in any unit. Infinity rules it out."""

_REACH = 0.04
"""Costs that differ by less than about this share of their range count as the same."""
_COUNTED_FIRST, _COUNTED_LATER = 16, 4
"""How many children of the first and of later batches are kept, if costing them is slow."""
_TRIES = 4
"""How many children are checked for each one kept, since some are invalid or over the limits."""
_RIDGE = 0.01
_MARGIN, _AT_BOUND = 0.25, 0.5
"""A gain counts half for each gene that may stall and is at a bound, and in full from a quarter of
its range inwards. Tuned with experiments/search_quality/stalls.py."""


class Candidates:
    """Holds distinct, allowed children and ranks them by expected hypervolume gain.

    The caller checks whether a child was tried, since keys are slow to compute. With `score_only`,
    cost objectives are ignored. With `inheriting`, the training that a child inherits counts too.
    """

    def __init__(
        self,
        encoding: Encoding,
        model: Model,
        score_only: bool,
        inheriting: bool = False,
        effort: Effort | None = None,
    ) -> None:
        self._encoding, self._model, self._effort = encoding, model, effort
        self._bonus = LineageBonus(model.evidence) if inheriting else None
        self._met = set(fingerprints(model.evidence.codes))
        ignored, self._cost_axes = (model.cost_axes, []) if score_only else ([], model.cost_axes)
        self._axes = [axis for axis in range(model.merits.shape[1]) if axis not in ignored]
        self._claimed = model.claimed()[:, self._axes]
        self._front = nondominated(self._claimed)
        self._region: OpenRegion | None = None
        self._genomes: list[Genome] = []
        self._parents: list[Parents] = []
        self._codes = model.evidence.codes[:0]
        self._costs = model.evidence.costs[:0]
        self._scores = np.zeros(0)

    def __len__(self) -> int:
        return len(self._genomes)

    def add(self, codes: Array, parents: Sequence[Parents], rng: np.random.Generator) -> None:
        """Score and keep the encoded children that are allowed and have not been seen before."""
        genomes, codes = self._encoding.decode(codes, rng)
        rows = []
        for row, fingerprint in enumerate(fingerprints(codes)):
            if fingerprint not in self._met:
                self._met.add(fingerprint)
                rows.append(row)
        problem = self._encoding.problem
        most = _COUNTED_LATER if self._genomes else _COUNTED_FIRST
        if len(rows) > most and problem.space.slow_to_cost():
            order = self._by_guessed_gain(codes[rows], [parents[row] for row in rows])
            likely = (rows[place] for place in order[: _TRIES * most])
            rows = list(islice((row for row in likely if problem.admits(genomes[row])), most))
        else:
            rows = [row for row in rows if problem.admits(genomes[row])]
        if rows:
            genomes, codes = [genomes[row] for row in rows], codes[rows]
            parents = [parents[row] for row in rows]
            self._genomes += genomes
            self._parents += parents
            self._codes = np.vstack([self._codes, codes])
            costs = self._model.scales.costs_of(genomes)
            self._costs = np.vstack([self._costs, costs])
            effort = self._effort(genomes) if self._effort else 1.0
            scores = self._score(codes, costs, parents, effort)
            self._scores = np.concatenate([self._scores, scores])

    def _by_guessed_gain(self, codes: Array, parents: Sequence[Parents]) -> list[int]:
        """Return row indices by falling gain, with costs estimated by ridge regression."""
        evidence = self._model.evidence
        every = np.vstack([evidence.codes, self._codes, codes])
        inputs = Features(self._encoding)(every, every[:, :0])
        known, new = np.split(np.hstack([inputs.places, inputs.bases]), [-len(codes)])
        costs, centre = np.vstack([evidence.costs, self._costs]), known.mean(axis=0)
        known, mean = known - centre, costs.mean(axis=0)
        gram = known.T @ known + _RIDGE * np.eye(len(centre))
        guessed = mean + (new - centre) @ np.linalg.solve(gram, known.T @ (costs - mean))
        over = np.logical_not(self._model.scales.within_limits(guessed))
        return list(np.lexsort((-self._score(codes, guessed, parents), over)).tolist())

    def _score(
        self, codes: Array, costs: Array, parents: Sequence[Parents], effort: Array | float = 1.0
    ) -> Array:
        forecast = self._model.forecast(codes, costs)
        medians = forecast.medians[:, self._axes]
        if self._region is None:
            # The first children help to place the reference point, so that the front can widen.
            points = np.vstack([self._claimed, medians])
            self._region = OpenRegion(self._front, reference_point(points, self._cost_axes))
        gain = self._region.expected_gain([forecast.shortfalls[axis] for axis in self._axes])
        gain *= forecast.success / np.sqrt(1 + self._crowd(medians))
        gain *= self._inwardness(codes)
        if self._bonus:
            gain *= self._bonus.factors(codes, parents)
        gain /= np.sqrt(effort)  # dividing by all of it would always pick the cheapest
        # If no gain is expected, as with known costs alone, prefer the one nearest to the front.
        miss = (medians[:, None] - self._front).min(axis=2).max(axis=1)
        return np.where(gain > 0, gain, np.where(np.isinf(effort), -np.inf, -np.abs(miss)))

    def _inwardness(self, codes: Array) -> Array:
        """Give the factor by which each candidate's gain is discounted for being near bounds.

        A Gaussian process is least sure at the bounds, so its expected gain drives genes there.
        Under noise, one that matters may then be taken for idle, and never leave.
        """
        sizes, genes = self._encoding.sizes, self._encoding.may_stall
        places = np.nan_to_num(codes / np.maximum(sizes - 1, 1), nan=0.5)[:, genes]
        depth = np.minimum(np.minimum(places, 1 - places) / _MARGIN, 1)
        return np.asarray((_AT_BOUND + (1 - _AT_BOUND) * depth).prod(axis=1))

    def _crowd(self, losses: Array) -> Array:
        """Estimate how many trials have been run at about each candidate's cost.

        Scores are noisiest at the cheap end, so the model keeps forecasting gains there that do not
        come. Discounting by this count moves the search along the front.
        """
        if not (cost_axes := self._cost_axes):
            return np.zeros(len(losses))
        spent = self._claimed[:, cost_axes]
        reach = _REACH * np.ptp(spent, axis=0) + 1e-9
        squares = cdist(losses[:, cost_axes] / reach, spent / reach, "sqeuclidean")
        return np.asarray(np.exp(-squares / 2).sum(axis=1))

    def favourites(self, among: int, count: int) -> tuple[Array, list[Parents]]:
        """Return the codes and parents of the best `among` children, cycled to `count` rows."""
        rows = np.resize(self._ranking()[:among], count)
        return self._codes[rows], [self._parents[row] for row in rows]

    def best_first(self) -> Iterator[tuple[Genome, Parents]]:
        """Yield every child's genome and parents, highest expected gain first."""
        return ((self._genomes[row], self._parents[row]) for row in self._ranking())

    def _ranking(self) -> list[int]:
        return list(np.argsort(-self._scores, kind="stable").tolist())
