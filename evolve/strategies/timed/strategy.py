"""The strategy: a little training for many networks, and then the rest of the time for the best."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.job import Budget
from evolve.core.objectives import Array
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.strategies.base import Proposal, Strategy
from evolve.strategies.deadline import SHORTEST_SECONDS, time_left
from evolve.strategies.surrogate import Surrogate
from evolve.strategies.timed.finals import Finals
from evolve.strategies.timed.outlook import MOST_EPOCHS, needed_epochs
from evolve.strategies.timed.speed import Speed

_FINAL_SHARE = 0.7
"""Of the time, unless the finalists need less."""
_PROBE_SHARE = 1 / 10
"""Of the training that a network needs."""
_LONGEST_PROBE = 0.07
"""Of the time."""
_LADDER_SHARE = 0.7
"""Of the time for searching, after which the space's own designs are no longer tried."""
_HOLD = 0.5
_PRICES = ("flops", "params", "latency_ms")
_PROMOTE_EVERY = 4
_CONSIDERED = 100
_RANGE = 16
"""Children cost at least the front's dearest over this, below which designs alone are tried."""
_LEAP = 2
"""And at most this many times as much."""
_FIRST_FLOPS = 2.25e6
"""The most that is tried before anything is known of the machine."""


class Timed(Strategy):
    """Probes the space's designs and then the surrogate's children, as far as they are affordable.

    Promising ones go on for longer. The finalists then train until the deadline, from where their
    lineages had come to, and the later ones distil an earlier. A resume with more time does the
    same again in the time that it adds.
    """

    distils = True
    defaults: ClassVar = {"train.distill": 0.4}
    unused: ClassVar = frozenset({"train.epochs"})
    ending = "the time is spent"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if not isinstance(problem.space, NeuralSpace) or self.settings.time is None:
            raise UsageError(
                "The strategy timed fits a space of networks to a deadline. Give --time and such "
                "a space, or choose another --strategy."
            )
        self._space, self._data = problem.space, problem.space.data
        self._distils = self._space.settings.distils
        if self._distils and self._space.inputs == "tensors":
            raise UsageError("Only classifiers of images or text can distil. Remove train.distill.")
        self._deadline = self.settings.time
        self._surrogate = Surrogate(problem)
        self._score_first = sorted(problem.objectives, key=lambda o: o.name in _PRICES)

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        span, left = time_left(history, self._deadline)
        if not left:
            return None
        trained = [trial for trial in history.complete if trial.epochs and not trial.imported]
        speed = Speed(self.problem, self._data, trained) if trained else None
        proposal = self._final(history, speed, span, left) if speed else None
        if proposal is None and (speed is None or left > _LONGEST_PROBE * span):
            proposal = self._probe(history, speed, span, left, rng)
        if proposal is None:
            return None
        return replace(proposal, notes={**proposal.notes, "deadline": self._deadline})

    def adopt(self, proposal: Proposal) -> Proposal:
        return self._as_probe(proposal, _LONGEST_PROBE * self._deadline)

    def donors(self, history: History) -> Collection[int]:
        return self._surrogate.donors(history)

    def teachers(self, history: History) -> Collection[int]:
        return [
            trial.id
            for trial in history.complete
            if trial.teaches and trial.notes.get("deadline") == self._deadline
            if trial.id in history.stored and not trial.imported
        ]

    def _final(self, history: History, speed: Speed, span: float, left: float) -> Proposal | None:
        started = [
            trial
            for trial in history.trials.values()
            if trial.notes.get("deadline") == self._deadline and "until" in trial.notes
            if not trial.imported
        ]
        running = [trial.notes["until"] for trial in started if trial.state == "running"]
        finalists = [history.trials[t.parents[0]] for t in started if t.state != "failed"]
        if not started and left > (_FINAL_SHARE + _LONGEST_PROBE / 4) * span:
            return None
        finals = Finals(self._score_first, self._data, speed, history.workers)
        failed = {trial.key for trial in started if trial.state == "failed"}
        candidates = [trial for trial in self._kept(history) if trial.key not in failed]
        waiting = finals.choose(candidates, finalists, min(left, _FINAL_SHARE * span))
        if not waiting or (not started and left > finals.longest(waiting)):
            return None
        taken = sum(max(until - history.seconds, 0) for until in running)
        seconds = max(finals.seconds(waiting, not finalists, left, taken), SHORTEST_SECONDS)
        expected = min(seconds, MOST_EPOCHS * speed.epoch_seconds(waiting[0].genome))
        teacher = self._teacher_for(waiting[0], history)
        return Proposal(
            waiting[0].genome,
            (waiting[0].id,),
            notes={"until": round(history.seconds + expected, 3)},
            budget=Budget(MOST_EPOCHS, round(seconds, 3)),
            teacher=teacher,
            teaches=self._distils and teacher is None and len(waiting) > 1 and expected < left,
        )

    def _teacher_for(self, pupil: Trial, history: History) -> int | None:
        """The most accurate finalist that has left its logits, if it is ahead of the pupil."""
        score = self._score_first[0]
        rivals = [pupil, *(history.trials[number] for number in self.teachers(history))]
        best = min(rivals, key=lambda trial: score.loss(trial.metrics[score.name]))
        return None if best is pupil else best.id

    def _kept(self, history: History) -> list[Trial]:
        """The trials that could go on, less those that already have."""
        ids = {trial.id for trial in history.front}.union(self.donors(history)) & history.stored
        newest = {trial.key: trial for trial in history.complete if trial.id in ids}
        return list(newest.values())

    def _probe(
        self,
        history: History,
        speed: Speed | None,
        span: float,
        left: float,
        rng: np.random.Generator,
    ) -> Proposal | None:
        seconds = round(min(max(_LONGEST_PROBE * span, SHORTEST_SECONDS), left), 3)
        proposal = None
        if span - left < _LADDER_SHARE * (1 - _FINAL_SHARE) * span or speed is None:
            proposal = next(self._designs(history, speed, span), None)
        if proposal is None and speed is not None and len(history) % _PROMOTE_EVERY == 0:
            proposal = self._promotion(history, seconds)
        if proposal is None:
            proposal = self._child(history, speed, span, rng)
        if proposal is None or proposal.budget is not None:
            return proposal
        return self._as_probe(proposal, seconds)

    def _child(
        self, history: History, speed: Speed | None, span: float, rng: np.random.Generator
    ) -> Proposal | None:
        """The surrogate's favourite among the sizes that a final might have."""
        dearest = max((t.metrics.get("flops", 1) for t in history.front), default=_FIRST_FLOPS)
        least, most = dearest / _RANGE, dearest * _LEAP

        def effort(genomes: Sequence[Genome]) -> Array:
            assert speed is not None
            flops = np.array(list(map(speed.flops, genomes)))
            return np.where((least <= flops) & (flops <= most), speed.relative(genomes), np.inf)

        def rank(child: Proposal) -> float:
            return abs(math.log(self._flops_of(child) / least))

        children = self._surrogate.proposals(history, rng, effort if speed else None)
        best = list(itertools.islice(children, _CONSIDERED))
        sizeable = (child for child in best if self._flops_of(child) >= least)
        fitting = (child for child in sizeable if self._affordable(child.genome, speed, span))
        return next(fitting, None) or min(best, key=rank, default=None)

    def _as_probe(self, proposal: Proposal, seconds: float) -> Proposal:
        epochs = _PROBE_SHARE * needed_epochs(self._flops_of(proposal), self._data)
        return replace(proposal, budget=Budget(round(epochs, 3), seconds, _HOLD))

    def _designs(self, history: History, speed: Speed | None, span: float) -> Iterator[Proposal]:
        """The ladders' untried rungs: the largest that fit first, and the first ladder's most."""
        ranked = []
        for family, ladder in enumerate(self._space.ladders()):
            rungs = {self.problem.key(g): g for g in (self._whole(r, family) for r in ladder)}
            admitted = [genome for genome in rungs.values() if self.problem.admits(genome)]
            fitting = [genome for genome in admitted if self._affordable(genome, speed, span)]
            for place, genome in enumerate(reversed(fitting or admitted[:1] * (not family))):
                ranked.append((place + 2.5 * family, genome))
        for _, genome in sorted(ranked, key=lambda pair: pair[0]):
            if self.problem.key(genome) not in history.keys:
                yield Proposal(genome)

    def _whole(self, design: Genome, family: int) -> Genome:
        """The same genome at every call, with the values of the design that the genes allow."""
        known = {
            gene.name: design[gene.name]
            for gene in self.problem.genes
            if gene.name in design and gene.allows(design[gene.name])
        }
        return self.problem.fill(known, np.random.default_rng([self.settings.seed, family]))

    def _promotion(self, history: History, seconds: float) -> Proposal | None:
        """Double the training of the front's member that has had the least of what it needs."""

        def share(trial: Trial) -> float:
            return trial.lineage_epochs / needed_epochs(trial.metrics.get("flops", 1), self._data)

        busy = {trial.key for trial in history.pending.values()}
        idle = [trial for trial in self._kept(history) if trial.key not in busy]
        trial = min((trial for trial in idle if trial in history.front), key=share, default=None)
        if trial is None or share(trial) > 0.5:
            return None
        budget = Budget(round(trial.lineage_epochs, 3), seconds, _HOLD)
        return Proposal(trial.genome, (trial.id,), budget=budget)

    def _affordable(self, genome: Genome, speed: Speed | None, span: float) -> bool:
        """Whether a final could train it well, or it is hardly slower than the quickest so far."""
        flops = self.problem.cost(genome).get("flops", 1)
        if speed is None:
            return flops <= _FIRST_FLOPS
        seconds = speed.epoch_seconds(genome)
        trainable = 0.6 * needed_epochs(flops, self._data) * seconds <= _FINAL_SHARE * span
        return trainable or seconds <= 1.5 * speed.quickest

    def _flops_of(self, proposal: Proposal) -> float:
        return self.problem.cost(proposal.genome).get("flops", 1)
