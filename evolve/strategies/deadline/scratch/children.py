"""Mutating good networks, for the time that is left once more training has stopped paying."""

from __future__ import annotations

import math

import numpy as np

from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.trial import Trial
from evolve.strategies.deadline.planner import LEADERS_SHARE, Point, gains
from evolve.strategies.deadline.scheduler import Mask, Scheduler
from evolve.strategies.deadline.scratch.forecast import Candidates
from evolve.strategies.deadline.scratch.survey import Survey
from evolve.strategies.variation import mutate

JUDGING_EPOCHS = 40
"""A child's training. Among good networks, ranks after 6 epochs correlate only 0.68 with these."""
_MUTANTS = 16
"""The number of mutations from which the forecast picks one to train."""


def can_be_judged(networks: Candidates, seconds: float) -> Mask:
    """Tell which networks would get through a long probe in these seconds."""
    return networks.epochs_in(seconds) >= JUDGING_EPOCHS


def breed(
    scheduler: Scheduler, history: History, survey: Survey, seconds: float, rng: np.random.Generator
) -> tuple[Genome, Trial | None] | None:
    """Give a child of the forecast front and its parent, if one can be judged in the `seconds`."""
    problem, networks = scheduler.problem, survey.candidates
    final_seconds = LEADERS_SHARE * scheduler.deadline
    errors = networks.log_errors(final_seconds)
    tried = np.flatnonzero(survey.tried & np.isfinite(errors))
    points = [Point(survey.costs[row], errors[row]) for row in tried]
    on_front = [
        not any(other.cost <= point.cost and other.log_error < point.log_error for other in points)
        for point in points
    ]
    rows = tried[can_be_judged(networks, seconds)[tried] & np.array(on_front, dtype=bool)]
    if not (survey.may_try and len(rows)):
        return None
    # Accurate networks matter most, so the nth best is the parent in proportion to 1 / n.
    odds = 1 / (1 + errors[rows].argsort().argsort())
    row, mean = rng.choice(rows, p=odds / odds.sum()), scheduler.settings.evolution.mutations
    mutants = [mutate(problem, networks.genomes[row], rng, mean) for _ in range(_MUTANTS)]
    by_key = {problem.key(genome): genome for genome in mutants if problem.admits(genome)}
    if not (keys := [key for key in by_key if key not in history.keys]):
        return None
    children = survey.forecast([by_key[key] for key in keys], keys, [None] * len(keys))
    hopes = children.log_errors(final_seconds) - children.doubts
    worth = gains(scheduler.costs(children.genomes), hopes, points)
    worth[~can_be_judged(children, seconds)] = -math.inf
    best = int(worth.argmax())
    return (children.genomes[best], networks.donors[row]) if np.isfinite(worth[best]) else None
