import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve.core.objectives import Objective
from evolve.core.trial import Trial
from evolve.reporting.hypervolume import Scale, hypervolume_curve

OBJECTIVES = (Objective("acc", True), Objective("flops", False), Objective("params", False))


def trials_at(points):
    """They finish in the order given, which is not the order of their ids. None is a failure."""
    return [
        Trial(
            len(points) - 1 - order,
            {},
            str(order),
            "failed" if point is None else "complete",
            dict(zip(("acc", "flops", "params"), point or (), strict=False)),
            finished_at=10.0 * order,
            order=order,
        )
        for order, point in enumerate(points)
    ][::-1]


def test_a_curve_worked_by_hand():
    trials = [*trials_at([(80, 10), None, (90, 20), (85, 20)]), Trial(4, {}, "running")]
    curve = hypervolume_curve(trials, Scale.of(trials, OBJECTIVES[:2]))
    assert [(step.trials, step.seconds) for step in curve] == [(1, 0), (2, 10), (3, 20), (4, 30)]
    areas = [11, 11, 21, 21]  # in a box of 11 by 11
    assert [step.hypervolume for step in curve] == pytest.approx([area / 121 for area in areas])


def test_a_fixed_scale_ignores_what_lies_beyond_it_and_rewards_what_beats_it():
    scale = Scale.of(trials_at([(80, 10), (90, 20)]), OBJECTIVES[:2])
    curve = hypervolume_curve(trials_at([(99, 500), (90, 10), (101, 10)]), scale)
    assert [step.hypervolume for step in curve] == pytest.approx([0, 1, 2])


@pytest.mark.parametrize("point", [(0, 0), (50, 7), (-3, 0)])
def test_one_point_fills_its_own_scale(point):
    trials = trials_at([point])
    (step,) = hypervolume_curve(trials, Scale.of(trials, OBJECTIVES[:2]))
    assert step.hypervolume == pytest.approx(1)


@given(st.integers(1, 3), st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=12))
def test_each_step_is_the_share_of_cells_dominated_so_far(count, points):
    objectives = tuple(Objective(o.name, False) for o in OBJECTIVES[:count])
    curve = hypervolume_curve(trials_at(points), Scale(objectives, (0,) * count, (4,) * count))
    cells = list(itertools.product(range(4), repeat=count))
    for step in curve:
        seen = points[: step.trials]
        covered = sum(any(all(map(int.__le__, point, cell)) for point in seen) for cell in cells)
        assert step.hypervolume == pytest.approx(covered / len(cells))
