"""The surrogate strategy, which breeds many children and trains the one forecast to gain most."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from evolve.core.history import History
from evolve.core.objectives import best_first, pareto_ranks
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.surrogate.breeding import Breeder
from evolve.strategies.surrogate.candidates import Candidates, Effort, Parents
from evolve.strategies.surrogate.encoding import Encoding
from evolve.strategies.surrogate.model import Learner, Model
from evolve.strategies.surrogate.opening import INHERITING_SIZE, TUNING_SIZE, USUAL_SIZE, Opening
from evolve.strategies.trust import kept_epochs

_CHILDREN = 300
_STRANGERS = 30
_ROUNDS = 2
_REFINED = 120
_TURN = 4
_ESCAPE_TURN, _REDRAWN, _FEWEST_TO_STALL = 3, 0.4, 6
"""In a stalled search, every third trial redraws this share of the best trial's finely graded
genes, if there are six or more. Tuned with experiments/search_quality/stalls.py."""


class Surrogate(Strategy):
    """Evolves genomes one at a time, with Gaussian processes choosing which child to train.

    With `lineage=False`, scores are not adjusted for inherited training. With `spread=False`, the
    first trials are plain random draws, and are not spread over costs. Pass `inherits=True` if
    children inherit weights although the space does not say so.
    """

    def __init__(
        self, problem: Problem, *, lineage: bool = True, spread: bool = True, inherits: bool = False
    ) -> None:
        super().__init__(problem)
        self._evolution = self.settings.evolution
        self._lineage = lineage
        self._encoding = Encoding(problem)
        self._breeder = Breeder(self._encoding)
        self._learner = Learner(self._encoding, lineage)
        space, fixed = problem.space, problem.settings.genome is not None
        cells = spread and isinstance(space, NeuralSpace) and not (fixed or space.openers())
        self._inheriting = (
            lineage and (cells or inherits) and self.settings.weight_init == "lamarckian"
        )
        size = TUNING_SIZE if self._encoding.may_stall.any() and not cells else USUAL_SIZE
        self._opening = Opening(problem, cells, INHERITING_SIZE if self._inheriting else size)
        self._threads = ThreadpoolController()

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        return next(self.proposals(history, rng), None)

    def proposals(
        self, history: History, rng: np.random.Generator, effort: Effort | None = None
    ) -> Iterator[Proposal]:
        """Yield proposals by falling expected gain, discounted by `effort` if it is given."""
        if len(history) < self._opening.size or len(history.complete) < 2 or not self.problem.genes:
            opener = self._opening.genome(history, rng)
            yield from [] if opener is None else [Proposal(opener)]
            return
        if escape := self._escape(history, rng):
            yield escape
        # The cores belong to the workers, and sums split over threads would round differently.
        with self._threads.limit(limits=1, user_api="blas"):
            model = self._learner.model(history)
            score_only = self._overdue(history, model.cost_axes)
            candidates = Candidates(self._encoding, model, score_only, self._inheriting, effort)
            self._breed(candidates, model, rng)
        for genome, parents in candidates.best_first():
            if self.problem.key(genome) not in history.keys:
                yield Proposal(genome, parents, borrow=not parents)
        if (stranger := self.sampler.unseen(history.keys, rng)) is not None:
            yield Proposal(stranger, borrow=True)

    def donors(self, history: History) -> Collection[int]:
        if len(history.complete) <= self._evolution.population or not self.problem.genes:
            return [trial.id for trial in history.complete]
        with self._threads.limit(limits=1, user_api="blas"):
            model = self._learner.model(history)
        return [model.evidence.trials[row].id for row in self._population(model)]

    def _escape(self, history: History, rng: np.random.Generator) -> Proposal | None:
        """While the best trial stays the same, vary it now and then without asking the model.

        A model that has wrongly taken a gene for idle never varies it enough to learn better.
        """
        flags = zip(self.problem.genes, self._encoding.may_stall, strict=True)
        names = [gene.name for gene, may_stall in flags if may_stall]
        due = len(history) > self._opening.size + _ESCAPE_TURN and not len(history) % _ESCAPE_TURN
        if not (due and len(names) >= _FEWEST_TO_STALL and history.front):
            return None
        if len(history) - (best := history.front[-1]).id <= _ESCAPE_TURN:
            return None
        redrawn = {name for name in names if rng.random() < _REDRAWN}
        genome = self.problem.fill({n: v for n, v in best.genome.items() if n not in redrawn}, rng)
        new = self.problem.admits(genome) and self.problem.key(genome) not in history.keys
        return Proposal(genome, (best.id,)) if new else None

    def _overdue(self, history: History, cost_axes: Sequence[int]) -> bool:
        """Return whether the next trial should aim at the best score alone, whatever it costs.

        A lower cost is a sure gain and a better score is a gamble, so a space with very cheap
        genomes would never try for a better score. Every fourth trial therefore ignores cost, if
        the three before it were all cheaper than a typical random genome.
        """
        if not cost_axes or len(history) % _TURN:
            return False
        cost = self.problem.objectives[cost_axes[0]]
        reported = (trial.metrics.get(cost.name) for trial in history.trials.values())
        costs = [cost.loss(value) for value in reported if value is not None]
        return max(costs[1 - _TURN :]) < self._opening.typical(costs)

    def _population(self, model: Model) -> list[int]:
        """Return the best trials' rows. For a quarter of the places, low age counts too."""
        size = self._evolution.population
        order = best_first(model.merits)
        ages = kept_epochs(model.evidence.trials[: len(order)])
        if self._lineage and any(ages):
            with_age = best_first(np.column_stack([model.merits, ages]))
            order = list(dict.fromkeys([*order[: size - size // 4], *with_age]))
        return order[:size]

    def _breed(self, candidates: Candidates, model: Model, rng: np.random.Generator) -> None:
        """Add to `candidates` the population's children, random genomes, and the best's mutants."""
        evidence, breeder = model.evidence, self._breeder
        ranks = pareto_ranks(model.merits)
        pool = np.union1d(self._population(model), np.flatnonzero(ranks == 0))
        odds = 1 / (1 + ranks[pool])
        first, mate = rng.choice(pool, (2, _CHILDREN), p=odds / odds.sum())
        second = np.where(rng.random(_CHILDREN) < self._evolution.crossover, mate, first)
        crossed = breeder.cross(evidence.codes[first], evidence.codes[second], rng)
        children = breeder.mutate(crossed, self._evolution.mutations, rng)
        ids = [trial.id for trial in evidence.trials]
        parents: list[Parents] = [
            (ids[a],) if a == b else (ids[a], ids[b])
            for a, b in np.column_stack([first, second]).tolist()
        ]
        strangers = self._encoding.encode([self.problem.sample(rng) for _ in range(_STRANGERS)])

        candidates.add(np.vstack([children, strangers]), [*parents, *[()] * _STRANGERS], rng)
        if not candidates:
            return
        for _ in range(_ROUNDS):
            codes, parents = candidates.favourites(12, _REFINED)
            candidates.add(breeder.mutate(codes, 1.3, rng), parents, rng)
        if not self._encoding.sizes.all():
            for among in (12, 6, 3, 1):
                codes, parents = candidates.favourites(among, 60)
                candidates.add(breeder.nudge(codes, rng), parents, rng)
