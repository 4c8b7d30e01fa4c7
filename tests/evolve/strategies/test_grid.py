"""Grid search."""

import pytest

from evolve.core import Numeric, Ordered, When
from evolve.core.history import History
from evolve.errors import UsageError
from evolve.strategies.base import proposal_rng
from evolve.strategies.grid import Grid
from replay import OP, WIDTH, ToySpace, drive, toy_loss, toy_problem


def values(history):
    return [tuple(trial.genome.values()) for trial in history.trials.values()]


def test_the_last_active_gene_varies_fastest():
    problem = toy_problem(OP, Ordered("kernel", [3, 5], when=When("op", ["conv"])))
    history = drive(Grid(problem), toy_loss, 9, workers=3)
    assert values(history) == [("conv", 3), ("conv", 5), ("pool",), ("skip",)]


def test_a_vast_grid_starts_at_once():
    problem = toy_problem(*(Numeric(name, 1, 10**6, integer=True) for name in "ab"))
    assert values(drive(Grid(problem), toy_loss, 3)) == [(1, 1), (1, 2), (1, 3)]


def test_a_vast_stretch_over_the_limits_is_an_error_and_no_hang():
    genes = Ordered("width", [64, 8]), Numeric("a", 1, 10**12, integer=True)
    grid = Grid(toy_problem(*genes, max_flops="8k"))
    grid.patience = 1000
    with pytest.raises(UsageError, match="1,000 points of the grid in a row"):
        drive(grid, toy_loss, 1)


def test_work_per_proposal_does_not_grow():
    class Counting(ToySpace):
        looks = 0

        def valid(self, genome):
            self.looks += 1
            return True

    problem = toy_problem(Numeric("a", 1, 1000, integer=True), space=Counting)
    assert len(drive(Grid(problem), toy_loss, 1000)) == 1000
    assert problem.space.looks <= 2000


@pytest.mark.parametrize(("weight_init", "borrow"), [("lamarckian", True), ("kaiming", False)])
def test_a_proposal_stands_until_it_is_taken(weight_init, borrow):
    grid = Grid(toy_problem(WIDTH, weight_init=weight_init))
    first, again = (grid.propose(History(()), proposal_rng(0, 0)) for _ in range(2))
    assert first == again
    assert first.borrow is borrow


def test_the_newest_trials_are_the_donors():
    grid = Grid(toy_problem(WIDTH, OP))
    assert grid.donors(drive(grid, toy_loss, 10)) == [4, 5, 6, 7, 8, 9]


def test_a_continuous_gene_is_refused():
    with pytest.raises(UsageError, match=r"continuous gene 'lr'.*list of values"):
        Grid(toy_problem(WIDTH, Numeric("lr", 0.1, 1)))
