"""What the surrogate does differently for networks that it builds and whose children inherit."""

import statistics

import numpy as np

from evolve.core import Trial
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.strategies.base import proposal_rng
from evolve.strategies.surrogate import Surrogate
from evolve.strategies.surrogate.evidence import Evidence
from evolve.strategies.surrogate.lineage import LineageBonus
from evolve.strategies.trust import kept_epochs
from evolve_spaces.micro import MicroSpace
from networks import make


def proposals(count, state="complete", seed=0, **settings):
    problem = Problem(make(MicroSpace, **settings))
    strategy, history, made = Surrogate(problem), History(problem.objectives), []
    for number in range(count):
        proposal = strategy.propose(history, proposal_rng(seed, number))
        genome = proposal.genome
        metrics = {"valid_acc": 50 + number % 3, **problem.cost(genome)}
        history.put(Trial(number, genome, problem.key(genome), state, metrics, epochs=1))
        made.append((proposal, metrics["flops"]))
    assert len(history.keys) == count
    return made


def test_a_wide_start_reaches_far_below_the_cost_of_random_networks():
    flops = [cost for _, cost in proposals(16, "running")]
    random, cheapened = flops[::2], flops[1::2]
    assert min(cheapened) < min(random) / 2
    assert max(cheapened) > 2 * min(cheapened)
    assert statistics.median(cheapened) < statistics.median(random)


def test_the_start_is_random_where_cost_is_no_objective():
    both, alone = proposals(4, "running"), proposals(4, "running", objectives="valid_acc")
    assert alone[::2] == both[::2]
    assert all(a > b for (_, a), (_, b) in zip(alone[1::2], both[1::2], strict=True))


def test_the_start_keeps_to_a_limit():
    limit = statistics.median(cost for _, cost in proposals(4, "running"))
    assert max(cost for _, cost in proposals(8, "running", max_flops=limit)) <= limit


def test_breeding_begins_sooner_if_children_inherit():
    def founders(**settings):
        return sum(not (p.parents or p.borrow) for p, _ in proposals(11, **settings))

    assert (founders(), founders(weight_init="kaiming")) == (4, 10)


def test_of_equal_children_the_nearest_to_the_best_trained_parent_is_worth_most():
    young, old = (Trial(n, {}, str(n), epochs=2, prior_epochs=8 * n) for n in range(2))
    codes = np.array([[0, 0, np.nan], [0, 0, np.nan]])
    bonus = LineageBonus(Evidence([young, old], codes, np.zeros((2, 0)), np.zeros((2, 1)), 2, 2))
    near, far = [1, 0, np.nan], [1, 1, 0]
    children = [(near, (0, 1)), (near, (1,)), (far, (1,)), (near, (0,)), (near, ())]
    codes, parents = zip(*children, strict=True)
    both, of_old, distant, of_young, stranger = bonus.factors(np.array(codes), parents)
    assert both == of_old > distant > of_young > stranger == 1


def heir(number, donor, prior_epochs, difference):
    details = {"transfer_difference": difference}
    return Trial(number, {}, "", epochs=2, donor=donor, prior_epochs=prior_epochs, details=details)


def test_training_that_a_transfer_lost_is_lost_to_the_whole_lineage():
    founder = Trial(0, {}, "", epochs=8)
    trials = [heir(2, 1, 10, 0.0), founder, heir(1, 0, 8, 0.25), heir(3, 2, 12, 1.4)]
    assert kept_epochs(trials).tolist() == [8, 0, 6, 0]


def test_a_donor_is_trusted_less_after_a_lossy_transfer_and_so_is_the_gene_that_caused_it():
    trials = [Trial(0, {}, "", epochs=2), heir(1, 0, 2, 0.0), heir(2, 0, 2, 0.9)]
    codes = np.array([[0, 0], [1, 0], [0, 1]])
    bonus = LineageBonus(Evidence(trials, codes, np.zeros((3, 0)), np.zeros((3, 1)), 3, 3))
    of_intact, of_damaged = bonus.factors(codes[1:], [(1,), (2,)])
    harmless_change, harmful_change = bonus.factors(np.array([[2, 0], [0, 2]]), [(0,), (0,)])
    assert of_intact > 1.5 * of_damaged
    assert harmless_change > 1.5 * harmful_change


def test_a_lineage_that_has_diverged_is_not_favoured_for_its_age():
    trials = [Trial(0, {}, "", epochs=2), *(heir(n, n - 1, 2 * n, 0.0) for n in range(1, 5))]
    codes, losses = np.zeros((5, 1)), np.array([[0.5], [0.1], [1.7], [0.8], [0.3]])
    bonus = LineageBonus(Evidence(trials, codes, np.zeros((5, 0)), losses, 5, 5))
    founder, best, diverged, still_poor, recovering = bonus.factors(codes, [(n,) for n in range(5)])
    assert best > recovering == founder > diverged == still_poor == 1
