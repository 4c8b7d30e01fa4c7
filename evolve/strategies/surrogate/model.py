"""The surrogate model, which predicts the scores of untried genomes from past trials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr

from evolve.core.history import History
from evolve.core.objectives import Array
from evolve.core.trial import Trial
from evolve.strategies.surrogate.encoding import Encoding
from evolve.strategies.surrogate.evidence import Evidence, Reader, Scales
from evolve.strategies.surrogate.features import Features
from evolve.strategies.surrogate.hypervolume import Shortfall, certain
from evolve.strategies.surrogate.process import DOUBT, Inputs, Kernel, Process, fit_kernel
from evolve.strategies.surrogate.warp import Warp, tame
from evolve.strategies.trust import kept_epochs

_MOST_FITTED = 200
_MOST_REMEMBERED = 500
_GROWTH = 1.15
_STALLING_DOUBT = 0.6
"""The share of relevance that is spread evenly where a gene that is taken for idle would stall."""
_SCORE_POWER = 0.4
"""The exponent that makes gains in a score concave, so those near the best are worth more."""
_FAILURE = -1
"""The objective index under which the Gaussian process that predicts failures is stored."""


@dataclass(frozen=True)
class Forecast:
    """The surrogate's predictions for a batch of candidate genomes."""

    medians: Array
    """The predicted median losses, with a row per candidate and a column per objective."""
    shortfalls: Sequence[Shortfall]
    success: Array
    """Each candidate's probability of finishing without failure."""


class Viewpoint:
    """Builds Gaussian process inputs, with cost and age (inherited training) normalised."""

    def __init__(self, features: Features, evidence: Evidence, lineage: bool) -> None:
        self._features = features
        self._cheapest = evidence.costs.min(axis=0)
        span = np.ptp(evidence.costs, axis=0)
        self._cost_span = np.where(span > 0, span, 1)

        complete = evidence.trials[: evidence.complete]
        # Age counts only inherited training. A trial's own epochs are a setting, and may be a gene.
        prior = kept_epochs(evidence.trials)
        rounds = prior[:, None] / (np.median([trial.epochs for trial in complete]) or 1)
        ages = rounds / (rounds + np.array([1.0, 5.0] if lineage else []))
        self._common_age = np.median(ages[: evidence.complete], axis=0)
        ages[evidence.finished :] = self._common_age
        self.trained = self._inputs(evidence.codes, evidence.costs, ages)
        """The inputs for the evidence's trials, with each finished trial at its own age."""

    def at_common_age(self, codes: Array, costs: Array) -> Inputs:
        """Build inputs for these genomes as if all had the median inherited training."""
        return self._inputs(codes, costs, np.tile(self._common_age, (len(codes), 1)))

    def _inputs(self, codes: Array, costs: Array, ages: Array) -> Inputs:
        # Age gets twice a gene's range, since it is likelier to matter than any one gene.
        extras = np.hstack([(costs - self._cheapest) / self._cost_span - 0.5, 2 * ages - 1])
        return self._features(codes, extras)


class Model:
    """Predicts trial results with a Gaussian process per measured objective, and for failure."""

    def __init__(
        self, scales: Scales, evidence: Evidence, viewpoint: Viewpoint, kernels: dict[int, Kernel]
    ) -> None:
        self.evidence, self.scales, self._viewpoint = evidence, scales, viewpoint
        self.cost_axes = scales.cost_axes
        self._warps: dict[int, Warp] = {}
        self._processes: dict[int, Process] = {}
        self.merits = evidence.losses[: evidence.complete].copy()
        """The complete trials' losses, as they would be had all lineages trained equally long."""

        complete, trained = slice(evidence.complete), viewpoint.trained
        levelled = viewpoint.at_common_age(evidence.codes[complete], evidence.costs[complete])
        for axis, kernel in kernels.items():
            losses = _targets(evidence, axis)
            self._warps[axis] = warp = Warp.of(losses, kernel.depth)
            self._processes[axis] = process = Process(kernel, trained, warp(losses))
            if axis != _FAILURE:
                head_start = process.mean(levelled) - process.mean(trained[complete])
                self.merits[:, axis] = warp.invert(warp(losses[complete]) + head_start)

    def forecast(self, codes: Array, costs: Array) -> Forecast:
        """Predict the losses and chance of success of genomes with these codes and costs."""
        inputs = self._viewpoint.at_common_age(codes, costs)
        medians, shortfalls = [], []
        for axis in range(self.merits.shape[1]):
            if axis in self.scales.known:
                medians.append(self.scales.known_loss(axis, costs))
                shortfalls.append(certain(medians[-1]))
            else:
                mean, deviation = self._processes[axis].predict(inputs)
                medians.append(self._warps[axis].invert(mean))
                power = 1.0 if axis in self.cost_axes else _SCORE_POWER
                shortfalls.append(partial(self._warps[axis].shortfall, power, mean, deviation))
        return Forecast(np.column_stack(medians), shortfalls, self._success(inputs))

    def _success(self, inputs: Inputs) -> Array:
        if _FAILURE not in self._processes:
            return np.ones(len(inputs.places))
        mean, deviation = self._processes[_FAILURE].predict(inputs)
        midway = self._warps[_FAILURE](np.array([0.0, 1.0])).mean()
        return np.asarray(ndtr((midway - mean) / deviation))

    def claimed(self) -> Array:
        """Return the complete trials' adjusted losses, then the pending trials' forecasts."""
        pending = slice(self.evidence.finished, None)
        if not self.evidence.trials[pending]:
            return self.merits
        expected = self.forecast(self.evidence.codes[pending], self.evidence.costs[pending]).medians
        return np.vstack([self.merits, expected])


def _targets(evidence: Evidence, axis: int) -> Array:
    if axis == _FAILURE:
        return (np.arange(evidence.finished) >= len(evidence.losses)).astype(np.float64)
    return tame(evidence.losses[:, axis])


class Learner:
    """Builds surrogate models, and refits their kernels only when the history has grown by 15%.

    A kernel is fitted from a fixed start, on a prefix of the history whose length comes from a
    fixed series. So caching it saves time and cannot change a proposal.
    """

    def __init__(self, encoding: Encoding, lineage: bool) -> None:
        self._encoding, self._lineage = encoding, lineage
        self._features, self._reader = Features(encoding), Reader(encoding)
        self._kernels: dict[int, tuple[object, Kernel]] = {}
        self._latest: tuple[object, Model] | None = None

    def model(self, history: History) -> Model:
        """Return the surrogate model fitted to `history`, which must have a complete trial."""
        pending = sorted(history.pending.values(), key=lambda trial: trial.id)
        basis = (list(history.finished), [(trial.id, trial.key) for trial in pending])
        if self._latest is None or self._latest[0] != basis:
            self._latest = (basis, self._model(history, pending))
        return self._latest[1]

    def _model(self, history: History, pending: Sequence[Trial]) -> Model:
        scales = Scales(self._encoding, history.complete)
        evidence = self._reader.read(scales, history.finished, pending, _MOST_REMEMBERED)
        aged = self._lineage and any(trial.prior_epochs for trial in history.finished)
        axes = [axis for axis in range(len(history.objectives)) if axis not in scales.known]
        if evidence.finished > len(evidence.losses):
            axes.append(_FAILURE)
        kernels = {axis: self._kernel(history, scales, axis, aged) for axis in axes}
        return Model(scales, evidence, Viewpoint(self._features, evidence, aged), kernels)

    def _kernel(self, history: History, scales: Scales, axis: int, aged: bool) -> Kernel:
        size = 1
        while (larger := math.ceil(size * _GROWTH)) <= len(history.finished):
            size = larger
        trials = history.finished[:size]
        if not any(trial.state == "complete" for trial in trials):
            trials = list(history.finished)
        basis = (trials, aged, scales.logged)
        if axis not in self._kernels or self._kernels[axis][0] != basis:
            evidence = self._reader.read(scales, trials, (), _MOST_FITTED)
            losses = _targets(evidence, axis)
            inputs = Viewpoint(self._features, evidence, aged).trained[: len(losses)]
            doubt = _STALLING_DOUBT if self._encoding.may_stall.any() else DOUBT
            self._kernels[axis] = (basis, fit_kernel(inputs, losses, doubt))
        return self._kernels[axis][1]
