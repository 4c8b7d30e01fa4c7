"""What every built-in strategy promises."""

import json
import statistics

import pytest

from evolve.core import Categorical, Numeric, Ordered
from evolve.core.history import History
from evolve.plugins import STRATEGIES, load_reference
from evolve.strategies.base import proposal_rng
from replay import (
    MIXED,
    OP,
    WIDTH,
    ToySpace,
    drive,
    table_problem,
    table_regret,
    toy_loss,
    toy_problem,
    write_table,
)

# These need networks and a clock, and their own tests hold them to the same promises.
GENERAL = [name for name in STRATEGIES if name not in ("timed", "screening")]
# Optuna's GP loads torch, and takes a good part of a second for each proposal.
NAMES = [
    pytest.param(name, marks=[pytest.mark.slow] if name == "optuna:gp" else [], id=name)
    for name in GENERAL
]
ADAPTIVE = [
    pytest.param(name, marks=[pytest.mark.slow] if name.startswith("optuna:") else [])
    for name in GENERAL
    if name not in ("random", "random:inherit", "grid", "pbt")  # pbt has its own tests
]


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


@pytest.fixture
def make(name):
    return load_reference(STRATEGIES[name])


@pytest.fixture
def genes(name):
    """Every kind of gene that the strategy can take."""
    return [gene for gene in MIXED if name != "grid" or gene.levels is not None]


@pytest.fixture
def trials(name):
    return 16 if name == "optuna:gp" else 40


def tried(history, make):
    """The distinct experiments. A strategy that continues trials repeats genomes on purpose."""
    return history.trials if make.continues else history.keys


searching = pytest.mark.parametrize("name", [name for name in NAMES if name.id != "pbt"])
"""For the promises about using a space up, which training on and on never does."""


def unreliable(genome):
    return {2: "failed", 7: "pruned"}.get(genome["depth"]) or toy_loss(genome)


def test_proposes_whole_distinct_genomes_while_trials_are_pending(make, genes, trials):
    problem = toy_problem(*genes)
    history = drive(make(problem), unreliable, trials, workers=4)

    assert len(tried(history, make)) == len(history) == trials
    for trial in history.finished:
        assert problem.checked(json.loads(json.dumps(trial.genome))) == trial.genome
        assert ("kernel" in trial.genome) == (trial.genome["op"] == "conv")
        assert all(history.trials[parent].state == "complete" for parent in trial.parents)


def test_a_fresh_instance_proposes_the_same(make, genes, trials):
    problem = toy_problem(*genes)
    expected = {}

    def resume(history):
        if len(history) % 3 == 0:
            restored = History(problem.objectives, history.trials.values())
            expected[len(history)] = make(problem).propose(restored, proposal_rng(0, len(history)))

    history = drive(make(problem), unreliable, trials, workers=3, watch=resume)

    assert len(expected) > 5
    for number, proposal in expected.items():
        trial = history.trials[number]
        assert (proposal.genome, proposal.parents) == (trial.genome, trial.parents)
        assert json.loads(json.dumps(proposal.notes)) == trial.notes


@searching
@pytest.mark.parametrize("workers", [1, 20])
def test_a_small_space_is_used_up_and_then_ends(make, workers):
    strategy = make(toy_problem(WIDTH, OP))
    history = drive(strategy, toy_loss, 100, workers=workers)

    assert len(history.keys) == len(history) == 12
    assert strategy.propose(history, proposal_rng(0, 12)) is None


@searching
def test_a_space_of_one_genome_gives_one_trial(make):
    history = drive(make(toy_problem(Ordered("width", [8]))), toy_loss, 5)
    assert [trial.genome for trial in history.finished] == [{"width": 8}]


@searching
def test_equivalent_and_invalid_genomes_are_not_proposed(make):
    class Symmetric(ToySpace):
        def valid(self, genome):
            return genome["left"] != genome["right"]

        def canonical(self, genome):
            return sorted(genome.values())

    sides = [Categorical(side, list("abcdef")) for side in ("left", "right")]
    history = drive(make(toy_problem(*sides, space=Symmetric)), toy_loss, 100, workers=2)

    pairs = [frozenset(trial.genome.values()) for trial in history.finished]
    assert len(pairs) == len(set(pairs)) == 15
    assert {len(pair) for pair in pairs} == {2}


def test_limits_hold_though_the_best_genomes_are_over_them(make, genes, trials):
    problem = toy_problem(*genes, max_flops="16k", objectives="loss")
    history = drive(make(problem), toy_loss, trials, workers=2)

    assert len(history) == trials
    assert max(trial.genome["width"] for trial in history.finished) <= 16


def test_a_limit_that_nothing_meets_gives_no_trial(make):
    assert len(drive(make(toy_problem(WIDTH, OP, max_flops=1)), toy_loss, 5)) == 0


@pytest.mark.parametrize("state", ["failed", "pruned"])
def test_goes_on_when_no_trial_completes(make, genes, state):
    history = drive(make(toy_problem(*genes)), lambda genome: state, 30, workers=2)
    assert len(tried(history, make)) == 30


def test_goes_on_when_all_scores_are_equal(make, genes, trials):
    history = drive(make(toy_problem(*genes)), lambda genome: {"loss": 1.0}, trials)
    assert len(tried(history, make)) == trials


def test_donors_are_few_and_complete(make, name):
    problem = toy_problem(WIDTH, OP, Numeric("depth", 1, 60, integer=True))
    earlier = make if make.continues else load_reference(STRATEGIES["random"])
    history = drive(earlier(problem), unreliable, 400)
    donors = make(problem).donors(history)

    assert len(donors) == 0 if name == "random" else 3 <= len(donors) <= 50
    assert all(history.trials[donor].state == "complete" for donor in donors)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return table_problem(write_table(tmp_path_factory.mktemp("table") / "table.csv"))


def regrets(name, problem, trials, seeds):
    for seed in range(seeds):
        strategy = load_reference(STRATEGIES[name])(problem)
        yield table_regret(problem.space, drive(strategy, problem.space.row, trials, seed=seed))


@pytest.mark.parametrize("name", ADAPTIVE)
def test_beats_random_search(name, table):
    # Those that breed without a model need some generations to pull clear of the noise.
    budgets = {"surrogate": (50, 3), "optuna:gp": (30, 1), "optuna:tpe": (100, 3)}
    trials, seeds = budgets.get(name, (200, 5))
    ours = statistics.median(regrets(name, table, trials, seeds))
    assert ours < 0.8 * statistics.median(regrets("random", table, trials, 9))
