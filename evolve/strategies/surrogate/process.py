"""Gaussian process regression (Rasmussen and Williams, 2006).

The kernel is a Matérn-5/2 over all factors, for their interactions, plus an additive term, whose
main effects carry over to genomes far from any trial. One relevance per factor scales both.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize

from evolve.core.objectives import Array
from evolve.strategies.surrogate.warp import spread_of

Indices = NDArray[np.int64]

# Normal priors on the logarithms of: signal, additive, noise, depth, the common relevance.
_MEANS = np.log([0.7, 0.3, 0.01, 1.0, 3.0])
_WIDTHS = np.array([1.0, 1.5, 2.5, 1.0, 1.0])
_FACTOR_WIDTH = 1.2
_EVALUATIONS = 30
DOUBT = 0.3
"""The share of relevance that is spread evenly, so that no gene is ever ignored for good."""


@dataclass(frozen=True)
class Inputs:
    """A Gaussian process's inputs: a row per genome, with columns grouped by factor (gene)."""

    places: Array
    """The coordinates between which the Matérn term measures distance."""
    bases: Array
    """The values of the basis functions that the additive term sums."""
    place_factors: Indices
    basis_factors: Indices

    @classmethod
    def of(cls, factors: Sequence[tuple[Array, Array]]) -> Inputs:
        """Build inputs by joining each factor's coordinates and basis values side by side."""
        places, bases = zip(*factors, strict=True)
        numbers = np.arange(len(factors))
        return cls(
            np.hstack(places),
            np.hstack(bases),
            numbers.repeat([block.shape[1] for block in places]),
            numbers.repeat([block.shape[1] for block in bases]),
        )

    def __getitem__(self, rows: slice | Indices) -> Inputs:
        return replace(self, places=self.places[rows], bases=self.bases[rows])

    def scaled(self, relevance: Array) -> Inputs:
        """Return the inputs scaled by each factor's relevance (1 / length scale squared)."""
        stretch = np.sqrt(relevance)
        places = self.places * stretch[self.place_factors]
        return replace(self, places=places, bases=self.bases * stretch[self.basis_factors])


@dataclass(frozen=True)
class Kernel:
    """A Gaussian process's hyperparameters, and the depth of the loss warp fitted with them."""

    signal: float
    additive: float
    noise: float
    depth: float
    relevance: Array

    @classmethod
    def from_logs(cls, logs: Array) -> Kernel:
        """Build a kernel from the logs of its four scalars and of the factors' relevances."""
        signal, additive, noise, depth = np.exp(logs[:4]).tolist()
        return cls(signal, additive, noise, depth, np.exp(logs[4] + logs[5:]) / len(logs[5:]))

    def between(self, first: Inputs, second: Inputs) -> Array:
        """Return the covariance matrix of two sets of scaled inputs, plus 1 for the mean."""
        matern, _ = _matern(first.places, second.places)
        return np.asarray(self.signal * matern + self.additive * (first.bases @ second.bases.T) + 1)


def _matern(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the Matérn-5/2 correlations, and their derivatives by the squared distance."""
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    r = np.sqrt(5 * np.maximum(squares, 0))
    decay = np.exp(-r)
    near = (1 + r) * decay
    return near + r * r * decay / 3, near * (-5 / 6)


def fit_kernel(inputs: Inputs, losses: Array, doubt: float = DOUBT) -> Kernel:
    """Fit the kernel's hyperparameters to the losses by maximum a posteriori estimation."""
    factors = int(inputs.place_factors[-1]) + 1
    means = np.concatenate([_MEANS, np.zeros(factors)])
    widths = np.concatenate([_WIDTHS, np.full(factors, _FACTOR_WIDTH)])
    heights = (losses - losses.min()) / spread_of(losses)
    if not heights.any():
        return Kernel.from_logs(means)

    def objective(steps: Array) -> tuple[float, Array]:
        value, slope = negative_log_likelihood(means + widths * steps, inputs, heights)
        return value + float(steps @ steps) / 2, widths * slope + steps

    bounds = [(-4.0, 4.0)] * len(means)
    options = {"maxfun": _EVALUATIONS, "ftol": 1e-4}
    start = np.zeros(len(means))
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    kernel = Kernel.from_logs(means + widths * best.x)
    evened = (1 - doubt) * kernel.relevance + doubt * kernel.relevance.mean()
    return replace(kernel, relevance=evened)


def negative_log_likelihood(logs: Array, inputs: Inputs, heights: Array) -> tuple[float, Array]:
    """Return the negative log likelihood and its gradient. `heights` are losses minus the best.

    It includes the warp's Jacobian, without which different warps could not be compared.
    """
    kernel, count = Kernel.from_logs(logs), len(heights)
    raw = np.log(heights + kernel.depth)
    targets = (raw - raw.mean()) / raw.std()
    x = inputs.scaled(kernel.relevance)
    matern, matern_slope = _matern(x.places, x.places)
    covariance = kernel.signal * matern + kernel.additive * (x.bases @ x.bases.T) + 1
    root = _root(covariance, kernel.noise)
    weights = cho_solve((root, True), targets, check_finite=False)
    value = targets @ weights / 2 + np.log(root.diagonal()).sum()
    value += raw.sum() + count * math.log(raw.std())

    inverse = lapack.dpotri(root, lower=True)[0]
    pull = (inverse + np.tril(inverse, -1).T - np.outer(weights, weights)) / 2
    bend = pull * matern_slope * kernel.signal
    by_place = 2 * (bend.sum(axis=1) @ x.places**2 - (x.places * (bend @ x.places)).sum(axis=0))
    by_basis = kernel.additive * (x.bases * (pull @ x.bases)).sum(axis=0)
    by_factor = np.bincount(x.place_factors, by_place) + np.bincount(x.basis_factors, by_basis)

    lift = kernel.depth / (heights + kernel.depth)  # d(raw) / d(log depth)
    widening = (targets * lift).mean() / raw.std()
    by_depth = weights @ ((lift - lift.mean()) / raw.std() - targets * widening)
    by_depth += lift.sum() + count * widening

    by_signal, by_noise = kernel.signal * np.vdot(pull, matern), kernel.noise * pull.trace()
    scalars = [by_signal, by_basis.sum(), by_noise, by_depth, by_factor.sum()]
    return float(value), np.concatenate([scalars, by_factor])


def _root(covariance: Array, noise: float) -> Array:
    noisy = covariance + (noise + 1e-7) * np.eye(len(covariance))
    return np.asarray(cholesky(noisy, lower=True, check_finite=False))


class Process:
    """A Gaussian process posterior, given targets for the first rows of the inputs.

    Further rows are trials with no result. They lower the uncertainty around them and leave the
    mean as it is, as if each had come out just as predicted.
    """

    def __init__(self, kernel: Kernel, inputs: Inputs, targets: Array) -> None:
        self.kernel = kernel
        self._inputs = inputs.scaled(kernel.relevance)
        self._root = _root(kernel.between(self._inputs, self._inputs), kernel.noise)
        known = len(targets)
        self._weights = np.zeros(len(self._root))
        self._weights[:known] = cho_solve((self._root[:known, :known], True), targets)

    def mean(self, inputs: Inputs) -> Array:
        """Return the posterior mean at each row of `inputs`."""
        scaled = inputs.scaled(self.kernel.relevance)
        return self.kernel.between(scaled, self._inputs) @ self._weights

    def predict(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return the predictive mean and standard deviation (with noise) at each input row."""
        kernel, scaled = self.kernel, inputs.scaled(self.kernel.relevance)
        cross = kernel.between(scaled, self._inputs)
        explained = solve_triangular(self._root, cross.T, lower=True, check_finite=False)
        prior = kernel.signal + kernel.additive * (scaled.bases**2).sum(axis=1) + 1
        variance = np.maximum(prior - (explained**2).sum(axis=0), 1e-10) + kernel.noise
        return cross @ self._weights, np.sqrt(variance)
