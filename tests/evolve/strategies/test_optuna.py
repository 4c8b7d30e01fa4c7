"""Optuna's samplers on our spaces. test_contract.py covers what all strategies share."""

import logging
import math
import statistics
from collections import Counter
from dataclasses import dataclass

import optuna
import pytest
from optuna import samplers
from optuna.distributions import CategoricalDistribution, json_to_distribution
from optuna.distributions import distribution_to_json as to_json

from evolve.core import Gene, Numeric
from evolve.core.history import History
from evolve.core.projection import axis_of, project
from evolve.errors import UsageError
from evolve.strategies.base import proposal_rng
from evolve.strategies.optuna import Gp, Nsga2, OptunaStrategy, Tpe
from evolve.strategies.random import Random
from replay import MIXED, OP, WIDTH, drive, toy_loss, toy_problem

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


@dataclass(frozen=True)
class Logistic(Gene):
    """A prior that Optuna lacks, and that is infinite at both ends."""

    levels = None

    def from_unit(self, unit):
        return math.log(unit / (1 - unit))

    def to_unit(self, value):
        return 1 / (1 + math.exp(-value))

    def allows(self, value):
        return math.isfinite(value)


@pytest.mark.parametrize("ranks", [False, True])
@pytest.mark.parametrize("gene", [*MIXED, Logistic("shift")], ids=lambda gene: gene.name)
def test_values_survive_the_round_trip(gene, ranks):
    axis = axis_of(gene, ranks=ranks)
    stored = json_to_distribution(to_json(axis.distribution))
    for step in range(1, 20):
        value = gene.from_unit(step / 20)
        back = axis.to_value(stored.to_external_repr(stored.to_internal_repr(axis.to_param(value))))
        assert back == (pytest.approx(value) if isinstance(value, float) else value)
        assert type(back) is type(value)


def test_the_record_shows_values_and_only_active_genes():
    genome = {"width": 32, "op": "pool", "lr": 0.1, "depth": 2, "head": [64, 64]}
    params, distributions = project(MIXED, genome)
    trial = optuna.trial.create_trial(value=1, params=params, distributions=distributions)

    assert trial.params == {**genome, "head": "[64, 64]"}
    assert axis_of(WIDTH).distribution == CategoricalDistribution([8, 16, 32, 64])


def test_a_prior_of_its_own_is_optimised_through_its_quantiles():
    problem = toy_problem(Logistic("shift"), objectives="reward")
    history = drive(Tpe(problem), lambda genome: {"reward": -abs(genome["shift"] - 2)}, 50)
    late = [trial.genome["shift"] for trial in history.finished[30:]]
    assert statistics.median(late) == pytest.approx(2, abs=0.5)


def test_weights_are_borrowed_after_the_start_and_nothing_is_logged(caplog):
    strategy, borrowed = Tpe(toy_problem(*MIXED)), []

    def watch(history):
        borrowed.append(strategy.propose(history, proposal_rng(0, len(history))).borrow)

    with caplog.at_level(logging.INFO, logger="optuna"):
        logging.getLogger("optuna").addHandler(caplog.handler)
        drive(strategy, toy_loss, 13, watch=watch)
        logging.getLogger("optuna").removeHandler(caplog.handler)
    assert borrowed == [False] * 10 + [True] * 3
    assert caplog.messages == []


def test_nsga2_goes_through_generations_and_notes_their_parents_once():
    trials = drive(Nsga2(toy_problem(*MIXED)), toy_loss, 24).finished[6:]
    generations = [trial.notes["optuna_trial"]["NSGAIISampler:generation"] for trial in trials]
    assert generations == [1] * 6 + [2] * 6 + [3] * 6
    assert [trial.id for trial in trials if trial.notes["optuna_study"]] == [6, 12, 18]


@pytest.mark.slow
def test_gp_leaves_a_region_where_trials_fail():
    def cliff(genome):
        return "failed" if genome["x"] < 0.3 else {"loss": genome["x"]}

    history = drive(Gp(toy_problem(Numeric("x", 0, 1), objectives="loss")), cliff, 20)
    assert sum(trial.state == "complete" for trial in history.finished[10:]) >= 5


@pytest.mark.parametrize(
    "make", [samplers.RandomSampler, samplers.TPESampler, samplers.NSGAIISampler]
)
def test_any_sampler_is_told_of_every_trial_across_a_resume(make):
    def unreliable(genome):
        return {2: "failed", 7: "pruned"}.get(genome["depth"]) or toy_loss(genome)

    problem = toy_problem(*MIXED)
    history = drive(Random(problem), unreliable, 10)
    strategy = OptunaStrategy(problem, make(seed=0))
    drive(strategy, unreliable, 30, workers=3, history=history)
    strategy.propose(history, proposal_rng(0, 30))

    told = strategy.study.trials
    states = Counter(trial.state for trial in history.finished)
    assert len(history.keys) == 30
    assert Counter(trial.state.name for trial in told) == {
        "COMPLETE": states["complete"],
        "PRUNED": states["pruned"],
        "FAIL": states["failed"],
        "RUNNING": 1,
    }
    assert {trial.params["lr"]: trial.values[0] for trial in told if trial.values} == {
        trial.genome["lr"]: trial.metrics["loss"] for trial in history.complete
    }


@pytest.mark.parametrize("make", [samplers.TPESampler, samplers.BruteForceSampler])
def test_any_sampler_uses_a_space_up_within_the_limits(make):
    problem = toy_problem(WIDTH, OP, max_flops="32k")
    history = drive(OptunaStrategy(problem, make(seed=0)), toy_loss, 50, workers=2)
    assert len(history.keys) == len(history) == 9
    assert max(trial.genome["width"] for trial in history.finished) == 32


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_a_value_in_place_of_a_position_is_explained():
    sampler = samplers.PartialFixedSampler({"width": 32}, samplers.RandomSampler())
    with pytest.raises(UsageError, match="position in the list"):
        OptunaStrategy(toy_problem(WIDTH), sampler).propose(History(()), proposal_rng(0, 0))
