"""Early stopping."""

from dataclasses import replace

import numpy as np
import pytest

from evolve.core import NeuralSpace, Trial
from evolve.core.history import History
from evolve.strategies.config import StoppingSettings
from evolve.strategies.halving import Halving
from replay import toy_problem

RULE = StoppingSettings(enabled=True, grace=2, reduction=3, dominated_by=2)


def running(curve, flops=100, **fields):
    return Trial(
        **{"id": -1, "genome": {}, "key": "", "curves": {"loss": curve}, **fields},
        metrics={"flops": flops},
    )


def complete(curve, flops=100, **fields):
    return running(curve, flops, **{"state": "complete", **fields})


def stops(trial, others, rule=RULE, **settings):
    problem = toy_problem(**settings)
    trials = [replace(each, id=number) for number, each in enumerate([*others, trial])]
    built_in = problem.settings.trainer == NeuralSpace.trainer
    halving = Halving(problem, rule, problem.settings.train.epochs if built_in else None)
    return halving.should_stop(trials[-1], History(problem.objectives, trials))


GOOD = [complete([1.0] * 20)] * 3


def test_a_dominated_trial_is_stopped_only_at_rungs():
    assert [n for n in range(1, 20) if stops(running([5.0] * n), GOOD)] == [2, 6, 18]


def test_a_cheaper_trial_is_spared_however_bad():
    assert not stops(running([5.0, 5.0], flops=99), GOOD)


def test_an_equal_score_at_a_higher_cost_is_dominated():
    assert stops(running([1.0, 1.0], flops=101), GOOD)
    assert not stops(running([1.0, 1.0]), GOOD)


def test_one_better_trial_is_not_enough():
    assert not stops(running([5.0, 5.0]), GOOD[:1])
    assert stops(running([5.0, 5.0]), GOOD[:2])


@pytest.mark.parametrize(("objective", "passing"), [("loss", [0, 1, 2]), ("loss:max", [6, 7, 8])])
def test_with_one_objective_the_best_third_passes(objective, passing):
    field = [running([float(loss)] * 2, flops=100 - loss) for loss in range(9)]
    stopped = [stops(field[n], field[:n] + field[n + 1 :], objectives=objective) for n in range(9)]
    assert [n for n in range(9) if not stopped[n]] == passing


def test_with_two_curves_a_trial_must_lose_on_both():
    def both(loss, error):
        return running([], curves={"loss": [loss] * 2, "error": [error] * 2})

    assert stops(both(2, 2), [both(1, 1)] * 3, objectives="loss,error")
    assert not stops(both(2, 0), [both(1, 1)] * 3, objectives="loss,error")


def test_nothing_is_stopped_while_an_objective_is_unknown():
    assert not stops(running([5.0, 5.0]), GOOD, objectives="loss,latency")


def test_rivals_count_as_they_stood_at_the_rung():
    assert not stops(running([5.0, 5.0]), [complete([9.0, 8.0, 1.0])] * 3)


@pytest.mark.parametrize(
    ("state", "reports", "counts"),
    [
        ("running", 2, True),
        ("running", 1, False),
        ("pruned", 2, True),
        ("pruned", 1, False),
        ("complete", 1, True),
        ("failed", 2, False),
    ],
)
def test_who_counts_at_a_rung(state, reports, counts):
    assert stops(running([5.0, 5.0]), [running([1.0] * reports, state=state)] * 3) is counts


def test_only_similar_lineages_are_compared():
    heirs = [complete([1.0, 1.0], prior_epochs=20)] * 3
    assert not stops(running([5.0, 5.0]), heirs)
    assert stops(running([5.0, 5.0], prior_epochs=25), heirs)
    assert not stops(running([5.0, 5.0], prior_epochs=60), heirs)


def test_only_similar_schedules_are_compared():
    short = [complete([1.0, 1.0], genome={"train.epochs": 4})] * 3
    assert not stops(running([5.0, 5.0], genome={"train.epochs": 40}), short)
    assert stops(running([5.0, 5.0], genome={"train.epochs": 5}), short)


def test_a_noisy_report_is_forgiven_and_divergence_is_not():
    assert not stops(running([0.5, 9.0]), GOOD)
    assert not stops(running([None, 0.5]), GOOD)
    assert stops(running([0.5, None]), GOOD)


def test_with_several_objectives_a_trial_that_is_catching_up_is_spared():
    assert not stops(running([5.0, 2.0]), GOOD)
    assert stops(running([2.5, 2.0]), GOOD)
    assert stops(running([None, 2.0]), GOOD)
    assert stops(running([5.0, 2.0]), GOOD, objectives="loss")


def test_our_own_trainer_is_never_stopped_at_its_last_epoch():
    ours, last = {"trainer": NeuralSpace.trainer}, running([5.0] * 6)
    assert not stops(last, GOOD, train={"epochs": 6}, **ours)
    assert stops(last, GOOD, train={"epochs": 7}, **ours)
    assert not stops(replace(last, genome={"train.epochs": 6}), GOOD, train={"epochs": 7}, **ours)
    assert stops(last, GOOD, train={"epochs": 6}, trainer="theirs:train")


def test_a_long_run_is_judged_as_a_fresh_instance_would():
    problem, rng = toy_problem(), np.random.default_rng(0)
    history, halving = History(problem.objectives), Halving(problem, RULE)
    stopped = 0
    for number in range(3000):
        trial = running([rng.random()] * 2, rng.integers(1, 100), id=number)
        history.put(trial)
        verdict = halving.should_stop(trial, history)
        if number % 500 == 499:
            assert verdict == Halving(problem, RULE).should_stop(trial, history)
        stopped += verdict
        history.put(replace(trial, state="pruned" if verdict else "complete"))

    assert stopped / 3000 == pytest.approx(2 / 3, abs=0.05)
