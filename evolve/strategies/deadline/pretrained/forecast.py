"""Forecasting each pretrained network's error and speed from the trials so far."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
from scipy.special import expit, logit

from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.objectives import Array
from evolve.core.problem import Problem
from evolve.core.quantised import INT8
from evolve.core.trend import Prior, Trend
from evolve.core.trial import Trial, is_final, is_probe
from evolve.core.variants import HEAD_EXAMPLES, HEAD_SHARE, HasVariants, Variant, uncut
from evolve.strategies.deadline.scheduler import SchedulerSettings

# These were tuned on the photos that docs/benchmarks/photos.md describes, on two cores.
_ERROR = Prior(slope=-0.45, families=0.5, noise=0.08)
_SPEED, _TEXT_SPEED = (Prior(slope, families=0.5, noise=0.15) for slope in (1.05, 0.75))
_OVERHEAD_FLOPS = 8e6
"""The time of an image that does not grow with the network, as measured on a CPU core."""
_TRAINING_PASSES, _SAVED_BY_FREEZING = 4.5, 0.65
"""The time of a training step and its share of validation, in forward passes, and the share of it
that a frozen layer saves."""
_SETUP_SECONDS = 2.0
_ENOUGH_PIXELS = 128
"""Enlarging an image past this side is expected to gain nothing."""
_CUT_SATURATION = 0.5
"""A cut model gains less from more pixels than the whole, by this much in log odds and log size."""
_REACH, _FLOOR, _HALF_EPOCHS = 0.5, 0.4, 3.0
"""Fine-tuning closes up to `_REACH` of the gap between a probe's error and `_FLOOR` times the best
probe's, and half of that in `_HALF_EPOCHS`."""
_AMPLE_IMAGES, _SCARCITY = 1200, 0.4
"""Below `_AMPLE_IMAGES` training images, `_REACH` shrinks as their number to the `_SCARCITY`."""
_FEWEST_EPOCHS, MOST_EPOCHS = 1.5, 30
"""A network is fine-tuned only if it would get the first, and never for more than the second."""
_TEXTS_PER_EPOCH, _MOST_TEXT_EPOCHS = 1500, 4
"""A large set of texts counts as an epoch for each of this many, and needs only a few real ones."""
_TEXT_REACH, _SHALLOWNESS, _HALF_TEXT_EPOCHS = 0.85, 0.7, 1.5
"""For text, the reach is the first less the second divided by the depth. MiniLM's first three
layers probe alike on SST-2, but fine-tuning gained 2, 5 and 6 points on them, and 7 on all six."""
_TAUGHT_REACH = 0.4
"""Pseudo-labels closed this share of the gap to the teacher's error, with 400 labelled photos."""


def is_scored(trial: Trial) -> bool:
    """Tell whether a trial's score holds in this run, even if it is over a limit."""
    return "valid_acc" in trial.metrics and (trial.ranked or trial.over_limit) and not trial.guide


def error_of(trial: Trial, metric: str) -> float:
    return 1 - trial.metrics[metric] / 100


def with_pseudo_labels(errors: Array, teachers_error: float) -> Array:
    """Predict the errors of networks that also learn from the examples that a teacher labelled."""
    return np.asarray(errors - _TAUGHT_REACH * np.maximum(errors - teachers_error, 0))


def _running_least(variants: Sequence[Variant], odds: Array) -> Array:
    """Move each network's odds halfway to those of its best cut, which fine-tuning can recover."""
    least: dict[tuple[str, int], float] = {}
    found = odds.copy()
    for row in sorted(range(len(variants)), key=lambda row: variants[row].depth or 0):
        place = variants[row].model, variants[row].resolution
        least[place] = min(least.get(place, math.inf), odds[row])
        found[row] = (odds[row] + least[place]) / 2
    return found


def _quantising_seconds(
    space: HasVariants, genomes: Sequence[Genome], history: History, folds: int
) -> Array:
    """Predict the time to quantise each network's folds, from its model's quickest trial.

    A probe quantises one graph, and so does a trial whose network stays in float.
    """
    found = defaultdict(list)
    for trial in history.finished:
        if (facts := trial.details.get(INT8)) and not trial.guide:
            graphs = folds if is_probe(trial) and facts["share"] else 1
            found[space.variant_of(trial.genome).model].append(graphs * facts["seconds"])
    return np.array([min(found[space.variant_of(g).model], default=0.0) for g in genomes])


class Forecast:
    """Holds forecasts as arrays with an entry for each of the `genomes`. It needs one probe."""

    def __init__(
        self,
        problem: Problem,
        space: HasVariants,
        data: DataInfo,
        genomes: Sequence[Genome],
        history: History,
        probes: Sequence[Trial],
    ) -> None:
        self._data, self._space = data, space
        self._resolutions = sorted({space.variant_of(genome).resolution for genome in genomes})
        self._flops = problem.flops
        counted = (trial for trial in probes if "token_counts" in trial.details)
        self._tokens = {
            space.variant_of(t.genome).model: t.details["token_counts"] for t in counted
        }
        """For each text model, the quantiles of the texts' lengths in its tokens."""
        self._reach = np.array(_REACH * min(data.train_size / _AMPLE_IMAGES, 1) ** _SCARCITY)
        self._epoch_worth, self._half = 1.0, _HALF_EPOCHS
        self.most_epochs = MOST_EPOCHS
        """The longest fine-tuning in one trial, if it has only the labelled examples."""
        if self._tokens:
            depths = np.array([space.variant_of(genome).depth or math.inf for genome in genomes])
            self._reach, self._half = _TEXT_REACH - _SHALLOWNESS / depths, _HALF_TEXT_EPOCHS
            self._epoch_worth = max(data.train_size / _TEXTS_PER_EPOCH, 1)
            self.most_epochs = max(round(MOST_EPOCHS / 3 / self._epoch_worth), _MOST_TEXT_EPOCHS)
        self.fewest_epochs = _FEWEST_EPOCHS / self._epoch_worth
        """The shortest fine-tuning that is worth a trial."""
        error = partial(error_of, metric=problem.objectives[0].name)
        wholes = [uncut(space, genome) for genome in genomes]
        seen = [t for t in probes if t.genome == uncut(space, t.genome)] or probes
        odds = [(self._as_sharp(problem, t.genome), self._odds(error(t))) for t in seen]
        probed = {space.variant_of(trial.genome)[:2] for trial in seen}
        odds += [  # where only a cut was probed, it shows what the whole would have scored
            (
                self._as_sharp(problem, uncut(space, t.genome)),
                self._odds(error(t)) - self._cut_odds(t.genome, seen),
            )
            for t in probes
            if space.variant_of(t.genome)[:2] not in probed
        ]
        trend = Trend(problem.genes, self._useful_flops, _ERROR, odds)
        mean, self.doubt = trend.predict(wholes)
        self.sharp = np.array([self._as_sharp(problem, whole) == whole for whole in wholes])
        """Whether each network's resolution shows more of the inputs than a lower one would."""
        self.odds = mean + [self._cut_odds(genome, seen) for genome in genomes]
        """The log odds of a probe's error, whose standard deviation is `doubt`."""
        self._start = expit(_running_least([space.variant_of(g) for g in genomes], self.odds))
        self._floors = np.full(len(genomes), _FLOOR * min(map(error, probes)))
        if self._tokens:  # no fine-tuning recovers what a shorter length cuts off a text
            models, errors = np.array([space.variant_of(g).model for g in genomes]), expit(mean)
            least = [errors[self.sharp & (models == model)].min(initial=1) for model in models]
            self._floors += np.maximum(errors - least, 0)
        paces = [
            (t.genome, math.log(max(t.details["pass_seconds"], 1e-3) / t.details["examples"]))
            for t in probes
        ]
        overhead, prior = (0, _TEXT_SPEED) if self._tokens else (_OVERHEAD_FLOPS, _SPEED)
        speed = Trend(problem.genes, lambda g: self._useful_flops(g) + overhead, prior, paces)
        pace = np.exp(speed.predict(genomes)[0])
        self.pass_seconds = pace * (data.train_size + data.valid_size)
        frozen = cast(SchedulerSettings, problem.settings).train.frozen
        passes = _TRAINING_PASSES * (1 - _SAVED_BY_FREEZING * frozen)
        self._epoch_seconds = pace * data.train_size * data.folds * passes
        self._head_seconds = pace * min(
            data.train_size + data.valid_size + data.unlabeled_size, HEAD_EXAMPLES
        )
        self._quantising_seconds = _quantising_seconds(space, genomes, history, data.folds)
        self._sizes = np.log([problem.flops(genome) for genome in genomes])
        rows = {problem.key(genome): row for row, genome in enumerate(genomes)}
        tuned = [t for t in history.complete if "promise" in t.notes and t.key in rows]
        self._rows = [rows[trial.key] for trial in tuned if not trial.imported]
        tuned = [trial for trial in tuned if not trial.imported]
        hopes = [self.epochs_in(t.seconds)[row] for t, row in zip(tuned, self._rows, strict=True)]
        lags = [
            math.log(max(h, 0.1) / max(t.epochs, 0.1)) for t, h in zip(tuned, hopes, strict=True)
        ]
        self._epoch_seconds *= np.exp(self._nearby(lags))
        # A head start is too short to say what a long training will reach.
        self.shortfall = self._nearby(
            [is_final(t) * (error(t) - t.notes["promise"]) for t in tuned]
        )
        """For each network, how far finalists of a similar size exceeded their forecast error."""

    def epochs_in(self, seconds: float) -> Array:
        """Predict each network's epochs of fine-tuning in a trial of this length."""
        setup = _SETUP_SECONDS + np.minimum(self._head_seconds, HEAD_SHARE * seconds)
        setup += self._quantising_seconds
        return np.asarray(np.maximum(seconds - setup, 0) / self._epoch_seconds)

    def tuned_error(self, epochs: Array) -> Array:
        """Predict each network's validation error after this much fine-tuning in all."""
        gap = np.maximum(self._start - self._floors, 0)
        worth = epochs * self._epoch_worth
        return np.asarray(self._start - self._reach * gap * worth / (worth + self._half))

    def _useful_flops(self, genome: Genome) -> float:
        """Give a network's FLOPs without those for padding, which costs and tells nothing."""
        model, length, _ = self._space.variant_of(genome)
        filled = np.minimum(self._tokens.get(model, length), length).mean() / length
        return self._flops(genome) * float(filled)

    def _nearby(self, values: Sequence[float]) -> Array:
        """Average the finalists' values, favouring those of similar FLOPs, and shrink to 0."""
        weights = np.exp(-((self._sizes[:, None] - self._sizes[self._rows]) ** 2) / 8)
        return np.asarray(weights @ np.array(values) / (weights.sum(axis=1) + 0.3))

    def _as_sharp(self, problem: Problem, genome: Genome) -> Genome:
        """Give the same network at the lowest resolution that shows as much of the inputs."""
        variant = self._space.variant_of(genome)
        enough = max(_ENOUGH_PIXELS, min(self._data.height, self._data.width))
        enough = self._tokens.get(variant.model, [enough])[-1]
        sides = (side for side in self._resolutions if enough <= side < variant.resolution)
        lower = (self._space.as_variant(genome, variant._replace(resolution=s)) for s in sides)
        return next(filter(problem.space.valid, lower), genome)

    def _odds(self, error: float) -> float:
        least = 0.5 / (self._data.valid_size * self._data.folds + 1)
        return float(logit(min(max(error, least), 1 - least)))

    def _cut_odds(self, genome: Genome, probes: Sequence[Trial]) -> float:
        """Give what a network's cut cost in its model's probe at the nearest resolution."""
        variant = self._space.variant_of(genome)
        depth, probed = str(variant.depth), ((self._space.variant_of(t.genome), t) for t in probes)
        known = [
            (math.log(variant.resolution / other.resolution), trial)
            for other, trial in probed
            if other.model == variant.model and depth in trial.details["probes"]
        ]
        if not known:
            return 0.0
        growth, trial = min(known, key=lambda pair: abs(pair[0]))
        cut = self._odds(1 - trial.details["probes"][depth] / 100)
        whole = self._odds(error_of(trial, "valid_acc"))
        return cut - whole + (0 if self._tokens else _CUT_SATURATION * max(growth, 0))
