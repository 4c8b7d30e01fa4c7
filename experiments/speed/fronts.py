"""Fronts over time. Validation chooses a front's members, and another score judges them."""

import math

import moocore
import numpy as np

from evolve.core.objectives import pareto_ranks

REFERENCE = (1.1, 1.1)
SCORES = ("test_acc", "retrained_acc")
"""Of a trial's own weights, and of its architecture."""


def front(trials, until=math.inf):
    """The trials that no other had dominated by then."""
    done = [trial for trial in trials if trial["at"] <= until]
    points = np.array([[-trial["valid_acc"], trial["flops"]] for trial in done], dtype=float)
    return [trial for trial, rank in zip(done, pareto_ranks(points), strict=True) if rank == 0]


def entrants(trials):
    """The trials that were on the front at some time."""
    return [trial for trial in trials if trial in front(trials, trial["at"])]


def hypervolume(trials, score, scale):
    """Of error and log FLOPs, each scaled so that the ends of its range are 0 and 1."""
    low, high = np.array([scale["errors"], np.log(scale["flops"])]).T
    points = np.array([[100 - trial[score], math.log(trial["flops"])] for trial in trials])
    return moocore.hypervolume((points - low) / (high - low), ref=REFERENCE) if trials else 0.0


def covers(ours, theirs, score):
    """Whether each of theirs is matched by one of ours that costs no more."""
    return all(
        any(mine[score] >= other[score] and mine["flops"] <= other["flops"] for mine in ours)
        for other in theirs
    )


def since(trials, holds):
    """The time from which `holds(front)` was true to the end; infinite if it was not by then."""
    moment = math.inf
    for trial in reversed(trials):
        if not holds(front(trials, trial["at"])):
            break
        moment = trial["at"]
    return moment


def time_to_match(trials, target, score, scale):
    """From when the hypervolume stayed at or above that of the `target` trials' front."""
    goal = hypervolume(front(target), score, scale)
    return since(trials, lambda members: hypervolume(members, score, scale) >= goal)


def time_to_cover(trials, target, score):
    """From when every member of the `target` trials' front stayed covered."""
    return since(trials, lambda members: covers(members, front(target), score))
