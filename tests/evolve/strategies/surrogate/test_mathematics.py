"""The surrogate's closed forms, each against a slow and plain way to the same number."""

import moocore
import numpy as np
import pytest
from scipy.optimize import approx_fprime

from evolve.strategies.surrogate.hypervolume import OpenRegion, certain, reference_point
from evolve.strategies.surrogate.process import Inputs, Process, fit_kernel, negative_log_likelihood
from evolve.strategies.surrogate.warp import Warp, tame


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def inputs_of(points):
    return Inputs.of([(column[:, None] - 0.5,) * 2 for column in points.T])


@pytest.mark.parametrize("objectives", [1, 2, 3, 4])
def test_a_certain_gain_is_the_growth_of_the_hypervolume(objectives, rng):
    points, candidates = rng.random((2, 25, objectives)).round(1)  # with ties
    reference = np.full(objectives, 0.95)

    def volume(rows):
        return moocore.hypervolume(rows, ref=reference)

    gains = OpenRegion(points, reference).expected_gain([certain(c) for c in candidates.T])
    expected = [volume(np.vstack([points, row])) - volume(points) for row in candidates]
    assert gains == pytest.approx(expected, abs=1e-12)


def test_the_reference_lies_beyond_every_price_but_only_beyond_the_fronts_scores():
    points = np.array([[2.0, 0.0], [1.0, 1.0], [50.0, 10.0]])
    assert reference_point(points, [1]) == pytest.approx([2.1, 11.0])


@pytest.mark.parametrize("power", [0.4, 1.0])
def test_the_shortfall_is_that_of_samples(power, rng):
    warp = Warp.of(rng.random(20), depth=0.5)
    bounds = np.array([-np.inf, 0.1, 0.5, 2.0])
    drawn = warp.invert(rng.normal(-0.5, 0.8, 100_000))

    heights = np.maximum(bounds - warp.floor, 0)[:, None] ** power
    expected = np.maximum(heights - (drawn - warp.floor) ** power, 0).mean(axis=1)
    exact = warp.shortfall(power, np.array([-0.5]), np.array([0.8]), bounds)
    assert exact[:, 0] == pytest.approx(expected, abs=3e-3)


def test_taming_keeps_the_order_and_the_good_losses(rng):
    losses = np.sort([*rng.random(20), 1e3, 1e30])
    tamed = tame(losses)

    assert (np.diff(tamed) > 0).all()
    assert (tamed[:15] == losses[:15]).all()
    assert tamed[-1] < 10


def test_the_likelihoods_gradient_is_its_slope(rng):
    inputs, heights, logs = inputs_of(rng.random((15, 3))), rng.random(15), rng.normal(size=8)
    numeric = approx_fprime(logs, lambda at: negative_log_likelihood(at, inputs, heights)[0], 1e-6)
    assert negative_log_likelihood(logs, inputs, heights)[1] == pytest.approx(
        numeric, rel=1e-3, abs=1e-4
    )


def test_the_factor_that_matters_is_found(rng):
    points = rng.random((40, 4))
    relevance = fit_kernel(inputs_of(points), np.sin(6 * points[:, 2])).relevance
    assert relevance[2] > 5 * np.delete(relevance, 2).max()


def test_a_pending_row_lowers_the_deviation_and_keeps_the_mean(rng):
    points = rng.random((9, 3))
    inputs, targets = inputs_of(points), np.sin(6 * points[:8]).sum(axis=1)
    kernel = fit_kernel(inputs[:8], targets)

    mean, deviation = Process(kernel, inputs[:8], targets).predict(inputs[8:])
    later_mean, later_deviation = Process(kernel, inputs, targets).predict(inputs[8:])
    assert later_mean == pytest.approx(mean)
    assert later_deviation < deviation
