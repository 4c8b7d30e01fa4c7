"""What the surrogate does beyond the contract of all strategies."""

import importlib
import math
import statistics
from dataclasses import dataclass, replace
from pathlib import Path

import moocore
import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from evolve.core import Categorical, Gene, Numeric, Ordered, Space, Trial, When
from evolve.core.history import History
from evolve.strategies.base import proposal_rng
from evolve.strategies.random import Random
from evolve.strategies.surrogate import Surrogate
from replay import MIXED, ToySpace, drive, toy_loss, toy_problem

X, Y, Z = (Numeric(name, 0, 1) for name in "xyz")


def without_cost(*genes, objectives="loss", **settings):
    return toy_problem(*genes, space=Space, objectives=objectives, **settings)


def bowl(genome):
    return (genome["x"] - 0.3) ** 2 + (genome["y"] - 0.8) ** 2


def best(history):
    return min(history.complete, key=lambda trial: trial.metrics["loss"])


def history_of(problem, genomes, outcome):
    """`outcome` gives the other fields of a genome's trial."""
    trials = [
        Trial(n, genome, problem.key(genome), order=n, **{"state": "complete", **outcome(genome)})
        for n, genome in enumerate(genomes)
    ]
    return History(problem.objectives, trials)


def samples(problem, count):
    rng = np.random.default_rng(0)
    return [problem.sample(rng) for _ in range(count)]


@pytest.mark.parametrize(
    ("objective", "score"),
    [
        ("score:min", lambda gap: gap),
        ("score:max", lambda gap: -gap),
        ("score:min", lambda gap: 1e-12 * gap),
        ("score:max", lambda gap: 1e9 - 1e6 * gap),
    ],
)
def test_one_objective_is_optimised_in_any_direction_and_unit(objective, score):
    strategy = Surrogate(without_cost(X, Y, objectives=objective))
    history = drive(strategy, lambda genome: {"score": score(bowl(genome))}, 25)
    assert bowl(history.front[0].genome) < 2e-4  # random search gets there once in 60 runs


@pytest.mark.parametrize("count", [2, 3, 4])
def test_several_measured_objectives_get_a_better_front_than_by_chance(count):
    corners = np.array([[0.2, 0.2, 0.2], [0.5, 0.2, 0.2], [0.2, 0.5, 0.2], [0.2, 0.2, 0.5]])[:count]
    names = [f"loss_{n}" for n in range(count)]
    problem = without_cost(X, Y, Z, objectives=names)

    def distances(genome):
        gaps = np.linalg.norm(corners - list(genome.values()), axis=1)
        return dict(zip(names, gaps.tolist(), strict=True))

    def volume(strategy, trials):
        points = [list(t.metrics.values()) for t in drive(strategy, distances, trials).complete]
        return moocore.hypervolume(points, ref=[0.5] * count)

    assert volume(Surrogate(problem), 30) > volume(Random(problem), 120)


def test_every_kind_of_gene_is_optimised_together():
    def loss(genome):
        extra = 0.2 * abs(genome["depth"] - 3) + 0.5 * (genome.get("kernel") != 5)
        return {"loss": toy_loss(genome)["loss"] + extra + (genome["head"] is not True)}

    found = best(drive(Surrogate(without_cost(*MIXED)), loss, 60)).genome
    assert found.pop("lr") == pytest.approx(0.01, rel=0.3)
    assert found == {"width": 64, "op": "conv", "kernel": 5, "depth": 3, "head": True}
    assert found["head"] is True


@dataclass(frozen=True)
class Normal(Gene):
    """A prior of the user's own, without bounds."""

    levels = None

    def from_unit(self, unit):
        return float(ndtri(unit))

    def to_unit(self, value):
        return float(ndtr(value))

    def allows(self, value):
        return math.isfinite(value)


def test_an_unbounded_prior_stays_finite_when_the_best_is_at_its_end():
    strategy = Surrogate(without_cost(Normal("a"), Normal("b")))
    history = drive(strategy, lambda genome: {"loss": abs(genome["a"] - 1) - genome["b"]}, 30)

    assert all(math.isfinite(value) for t in history.finished for value in t.genome.values())
    assert best(history).genome["b"] > 3


def test_long_ranges_and_lists_are_searched():
    names = [f"name{n}" for n in range(300)]
    genes = Numeric("steps", 1, 10**9, log=True, integer=True), Categorical("name", names)
    strategy = Surrogate(without_cost(*genes))
    history = drive(strategy, lambda genome: {"loss": math.log(genome["steps"] / 5000) ** 2}, 30)
    assert best(history).genome["steps"] == pytest.approx(5000, rel=0.05)


def test_a_continuous_gene_is_tuned_inside_its_branch():
    genes = Categorical("kind", ["a", "b", "c"]), Numeric("x", 0, 1, when=When("kind", ["b"])), Y
    strategy = Surrogate(without_cost(*genes))
    history = drive(strategy, lambda g: {"loss": bowl(g) if "x" in g else 0.5 + g["y"]}, 35)
    assert best(history).metrics["loss"] < 1e-3


def test_pending_trials_are_not_crowded():
    problem = without_cost(X)
    genomes = [{"x": x} for x in np.linspace(0, 1, 10).tolist()]
    history = history_of(problem, genomes, lambda g: {"metrics": {"loss": math.cos(12 * g["x"])}})
    strategy = Surrogate(problem)
    for number in range(10, 14):
        genome = strategy.propose(history, proposal_rng(0, number)).genome
        history.put(Trial(number, genome, problem.key(genome)))

    valleys = {round(trial.genome["x"]) for trial in history.pending.values()}
    assert valleys == {0, 1}


@pytest.mark.parametrize("state", ["failed", "pruned"])
def test_a_region_without_results_is_avoided(state):
    strategy = Surrogate(without_cost(X, Y))
    history = drive(strategy, lambda g: state if g["x"] > 0.5 else {"loss": bowl(g)}, 40)

    assert sum(trial.state == state for trial in history.finished[15:]) <= 6
    assert best(history).metrics["loss"] < 1e-3


def test_a_pruned_trials_flattering_report_is_not_believed():
    problem = without_cost(X, Y)

    def outcome(genome):
        if genome["x"] > 0.7:
            return {"state": "pruned", "metrics": {"loss": -10.0}}
        return {"metrics": {"loss": bowl(genome)}}

    history = history_of(problem, samples(problem, 30), outcome)
    assert bowl(Surrogate(problem).propose(history, proposal_rng(0, 30)).genome) < 0.02


@pytest.mark.parametrize("diverged", [1e3, 1e300])
def test_diverged_runs_do_not_hide_the_optimum(diverged):
    strategy = Surrogate(without_cost(X, Y))
    history = drive(strategy, lambda g: {"loss": diverged if g["x"] > 0.7 else bowl(g)}, 35)
    assert best(history).metrics["loss"] < 1e-3


def test_noise_is_averaged_out():
    rng = np.random.default_rng(0)
    strategy = Surrogate(without_cost(X, Y))
    history = drive(strategy, lambda genome: {"loss": bowl(genome) + rng.normal(0, 0.03)}, 45)
    # Random genomes average 0.3.
    assert statistics.median(bowl(trial.genome) for trial in history.finished[25:]) < 0.04


def test_a_lucky_cheap_trial_does_not_end_the_search_for_dearer_ones():
    problem = toy_problem(Numeric("width", 1, 1000, log=True), X, Y)

    def outcome(genome):
        return {"metrics": {"loss": bowl(genome) + genome["width"] ** -0.3, **problem.cost(genome)}}

    dear_and_mistuned = [{"width": 10.0 + 100 * n, "x": 1 - n / 50, "y": n / 50} for n in range(9)]
    history = history_of(problem, [{"width": 1.0, "x": 0.3, "y": 0.8}, *dear_and_mistuned], outcome)
    drive(Surrogate(problem), lambda g: outcome(g)["metrics"], 25, history=history)
    assert best(history).metrics["loss"] < 0.2


def test_the_accurate_end_gets_its_share_though_the_cheap_end_is_noisier():
    problem = toy_problem(Numeric("width", 1, 100, log=True), X, Y)
    rng = np.random.default_rng(0)

    def loss(genome):
        return {"loss": (1 + bowl(genome)) * rng.lognormal(0, 0.2) / math.sqrt(genome["width"])}

    history = drive(Surrogate(problem), loss, 50)
    assert sum(trial.genome["width"] > 10 for trial in history.finished[10:]) >= 12


def test_dear_genomes_are_still_tried_where_there_is_always_a_cheaper_one():
    class Layered(ToySpace):
        def cost(self, genome):
            return {"flops": 1.0 + sum(genome.values())}

    problem = toy_problem(*(Categorical(f"op{n}", [0, 1, 4, 9]) for n in range(30)), space=Layered)
    rng = np.random.default_rng(0)

    def loss(genome):
        return {"loss": rng.normal(0, 0.5) - math.log(problem.cost(genome)["flops"])}

    flops = [trial.metrics["flops"] for trial in drive(Surrogate(problem), loss, 30).finished]
    assert sum(value > statistics.median(flops[:10]) for value in flops[10:]) >= 3
    assert min(flops) < min(flops[:10]) / 2


def test_costs_alone_can_be_the_objectives():
    problem = toy_problem(Numeric("width", 1, 500, integer=True), X, objectives="flops")
    assert drive(Surrogate(problem), lambda genome: {}, 16).front[0].genome["width"] == 1


@pytest.fixture
def aged():
    """Low x is better, yet the trials with high x have old lineages and the best scores."""
    problem = without_cost(X, Y)
    rng = np.random.default_rng(1)

    def outcome(genome):
        prior = int(rng.integers(0, 3) + (genome["x"] > 0.5) * rng.integers(0, 12))
        loss = 0.3 * genome["x"] + math.exp(-prior / 3)
        return {"metrics": {"loss": loss}, "prior_epochs": prior, "epochs": 1}

    return problem, history_of(problem, samples(problem, 50), outcome)


def test_age_is_not_mistaken_for_merit(aged):
    problem, history = aged
    corrected, naive = Surrogate(problem), Surrogate(problem, lineage=False)

    assert corrected.propose(history, proposal_rng(0, 50)).genome["x"] < 0.1
    assert naive.propose(history, proposal_rng(0, 50)).genome["x"] > 0.5


def test_donors_are_chosen_by_merit(aged):
    problem, history = aged
    donors = Surrogate(problem).donors(history)
    assert statistics.median(history.trials[n].genome["x"] for n in donors) < 0.2


@pytest.mark.parametrize("length", [60, 560])
def test_what_an_instance_has_seen_before_changes_no_proposal(length):
    problem = toy_problem(*MIXED, Ordered("unused", [1]))
    rng = np.random.default_rng(0)

    def outcome(genome):
        state = str(rng.choice(["complete", "pruned", "failed"], p=[0.8, 0.1, 0.1]))
        metrics = {**problem.cost(genome), **toy_loss(genome)}
        return {"state": state, "metrics": metrics, "prior_epochs": rng.integers(9), "epochs": 2}

    trials = history_of(problem, samples(problem, length), outcome).finished
    used = Surrogate(problem)
    for count in (length // 2, length - 2):
        used.propose(History(problem.objectives, trials[:count]), proposal_rng(0, count))
    history = History(problem.objectives, trials[:-1])
    used.donors(history)
    history.put(replace(trials[-1], state="running"))

    fresh = Surrogate(problem)
    assert used.donors(history) == fresh.donors(history)
    assert used.propose(history, proposal_rng(0, 1)) == fresh.propose(history, proposal_rng(0, 1))


@pytest.mark.slow
def test_no_noisy_sweep_with_idle_genes_ends_worse_than_random_search(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[4] / "experiments/search_quality")
    stalls = importlib.import_module("stalls")
    random = statistics.median(stalls.true_value(stalls.sweep("random", s, 60)) for s in range(40))
    assert max(stalls.true_value(stalls.sweep("surrogate", s, 60)) for s in range(10)) < random
