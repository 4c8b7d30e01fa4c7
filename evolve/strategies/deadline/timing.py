"""The time that is left, and how long networks take to start and to train on this machine."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.objectives import Array
from evolve.core.problem import Problem
from evolve.core.trend import Prior, Trend
from evolve.core.trial import Trial

SHORTEST_SECONDS = 0.5
"""No trial is given less time than this."""
_SHARING_POWER = 0.75
"""On an H100, each of eight trials at once is 3.5 to 7 times slower than it is alone."""
_OVERHEAD_FLOPS = 1.5e6
"""The time of an example that does not grow with the network, as measured on a CPU core."""
_ON_A_CPU = Prior(slope=1.0, families=0.7, noise=0.15)
_ON_AN_ACCELERATOR = Prior(slope=0.45, families=0.7, noise=0.3)
"""The slopes were measured on plain networks. Depthwise ones take up to six times as long."""
_RECENT = 40
"""The number of trials to learn from, which lets the forecast follow a change of machine."""


class Time(NamedTuple):
    """The seconds that a scheduler has."""

    span: float
    """From the start of the run, or from the resume that moved the deadline, to the deadline."""
    left: float
    """From now to just before the deadline, or 0 if that is too short for a trial."""


def time_left(history: History, deadline: float) -> Time:
    """Work out the time from the run's clock, and from the deadline that its last trial noted."""
    own = (trial for trial in reversed(history.trials.values()) if not trial.imported)
    notes = next((trial.notes for trial in own if "deadline" in trial.notes), {})
    moved = notes.get("deadline", deadline) != deadline
    span = round(deadline - history.seconds, 3) if moved else notes.get("span", deadline)
    left = deadline - history.seconds - 0.3 - 0.005 * span  # the last weights must be stored
    return Time(span, left if left >= SHORTEST_SECONDS else 0.0)


def slowdown(trials_at_once: int) -> float:
    """Estimate how many times slower a trial trains when this many share its device."""
    return float(trials_at_once**_SHARING_POWER)


def startup_seconds(trial: Trial) -> float:
    """Give the seconds that a trial spent on building, planning, capturing and compiling."""
    return min(float(trial.details.get("startup_seconds", 0)), trial.seconds)


def device_seconds(trial: Trial) -> float:
    """Estimate how long a trial would have worked, after its start-up, with a device to itself."""
    working = trial.seconds - startup_seconds(trial)
    return working / slowdown(trial.details.get("trials_at_once", 1))


class Speed:
    """Forecasts a network's start-up and steady speed, from trials that trained in this run."""

    def __init__(
        self, problem: Problem, data: DataInfo, stream: str, trials: Sequence[Trial]
    ) -> None:
        paces = [(t.genome, math.log(_pace(t, data))) for t in trials[-_RECENT:]]
        prior = _ON_A_CPU if stream == "cpu" else _ON_AN_ACCELERATOR
        self._trend = Trend(
            problem.genes, lambda g: problem.flops(g) + _OVERHEAD_FLOPS, prior, paces
        )
        # A worker's first trial also loads libraries and kernels, but on a TPU it mostly compiles.
        firsts = {t.worker: t.id for t in sorted(trials, key=lambda t: -t.id)}.values()
        new = [t for t in trials if "until" not in t.notes]
        usual = [startup_seconds(t) for t in new if stream == "tpu" or t.id not in firsts]
        self.startup = statistics.median_low(usual or [0.0])
        """The seconds before a network that has not trained yet reaches its steady speed."""
        self.restart = 0.0 if stream == "tpu" else self.startup
        """The same for a network that has trained, whose programs XLA takes from its cache."""

    def seconds_per_example(self, genomes: Sequence[Genome]) -> Array:
        """Forecast each network's steady pace with a device to itself.

        The first designs are the quick ones, so a network unlike them is taken to be slower.
        """
        means, doubts = self._trend.predict(genomes)
        return np.asarray(np.exp(means + doubts**2))


def _pace(trial: Trial, data: DataInfo) -> float:
    """Give the seconds per example over all folds. Very short trials report no steady speed."""
    if speed := trial.details.get("train_examples_per_second"):
        return float(data.folds / speed / slowdown(trial.details.get("trials_at_once", 1)))
    return max(device_seconds(trial), 1e-3) / (trial.epochs * data.train_size)
