"""Training a teacher that labels the unlabelled examples, before the finalists start."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from evolve.core.history import History
from evolve.core.objectives import Objective
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.pseudo_labels import MOST_LABELINGS, labeler, seconds_until_labeled
from evolve.strategies.deadline.scheduler import Scheduler
from evolve.strategies.deadline.scratch import recipe
from evolve.strategies.deadline.scratch.forecast import ENOUGH_EPOCHS, Candidates, error_of
from evolve.strategies.deadline.scratch.survey import Survey
from evolve.strategies.deadline.timing import SHORTEST_SECONDS

_TEACHERS_SHARE = 0.35
"""The most of the time left that the teacher takes, for its training and its labelling."""
_LARGEST_LEAP = 10
"""A teacher over the limits has at most this many times the FLOPs of a network that has trained."""


def with_teacher(
    scheduler: Scheduler,
    history: History,
    survey: Survey,
    score: Objective,
    planned: Proposal | None,
) -> Proposal | None:
    """Change the `planned` trial so that no finalist trains without the unlabelled examples.

    The teacher takes the first finalist's place. Until it has labelled, idle devices give the
    finalists a head start on the labelled examples.
    """
    is_finalist = planned is not None and "until" in planned.notes
    if found := labeler(history, scheduler.space.data, partial(error_of, score=score)):
        return (
            replace(planned, teacher=found.id, teaches=False)
            if planned and is_finalist
            else planned
        )
    if planned is not None and not is_finalist:
        return planned
    if (waiting := seconds_until_labeled(history)) is not None:
        return _head_start(scheduler, history, survey, waiting)
    tries = sum(t.pseudo_labels and scheduler.is_current(t) for t in history.finished)
    return _teacher(scheduler, history, survey) if planned and tries < MOST_LABELINGS else planned


def _teacher(scheduler: Scheduler, history: History, survey: Survey) -> Proposal:
    """Train the network whose forecast error is lowest, even if that is over the limits."""
    problem, known = scheduler.problem, survey.candidates
    rows = np.flatnonzero(survey.tried).tolist()
    genomes, donors = [known.genomes[row] for row in rows], [known.donors[row] for row in rows]
    most_flops = _LARGEST_LEAP * max(map(problem.flops, genomes))
    failed = {trial.key for trial in history.finished if trial.state == "failed"}
    for family, ladder in enumerate(scheduler.space.ladders()):
        for design in (scheduler.completed(design, family) for design in ladder):
            is_over = 0 < problem.excess(design) < math.inf
            if (
                is_over
                and problem.flops(design) <= most_flops
                and problem.key(design) not in failed
            ):
                genomes.append(design)
                donors.append(None)
    networks = survey.forecast(genomes, list(map(problem.key, genomes)), donors)
    seconds = max(_TEACHERS_SHARE * survey.left, SHORTEST_SECONDS)
    row = int((networks.log_errors(seconds) + networks.doubts).argmin())
    return replace(
        _training(scheduler, networks, row, seconds),
        notes={"labels_due": round(history.seconds + seconds, 3)},
        teaches=True,
        pseudo_labels=True,
        exempt=True,
    )


def _head_start(
    scheduler: Scheduler, history: History, survey: Survey, seconds: float
) -> Proposal | None:
    """Train a future finalist on an idle device, for the seconds until the labels are due."""
    networks = survey.candidates
    if len(history.pending) >= history.devices:
        return None
    for row, _, _ in survey.plan():
        donor = networks.donors[row]
        has_enough = donor is not None and donor.lineage_epochs >= ENOUGH_EPOCHS
        fits = seconds >= SHORTEST_SECONDS + 2 * networks.startups[row]
        if fits and not has_enough and not survey.running[row]:
            return _training(scheduler, networks, row, seconds)
    return None


def _training(scheduler: Scheduler, networks: Candidates, row: int, seconds: float) -> Proposal:
    epochs = min(float(networks.epochs_in(seconds)[row]), ENOUGH_EPOCHS)
    genome, donor = networks.genomes[row], networks.donors[row]
    return recipe.training(scheduler, genome, donor, epochs, ENOUGH_EPOCHS, seconds)
