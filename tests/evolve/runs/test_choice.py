"""The best trial, and how sure its score is."""

from dataclasses import replace

import pytest
from scipy.stats import binomtest

import evolve
from evolve.core import Budget, DataInfo, Trial
from evolve.core.objectives import Objective
from evolve.runs.choice import best_of, cheapest_as_good, interval, standard_error

OBJECTIVES = [Objective.parse("valid_acc"), Objective.parse("latency_ms")]


def scored(accuracy, latency=1.0, folds=1):
    details = {"folds": [{}] * folds}
    metrics = {"valid_acc": accuracy, "latency_ms": latency}
    return Trial(0, {}, "", "complete", metrics, details=details)


@pytest.mark.parametrize(
    ("examples", "margin", "latency"), [(100, 1, 4), (100, 3, 1), (10_000, 1, 9), (100, 0, 9)]
)
def test_the_cheapest_that_cannot_be_told_from_the_most_accurate_wins(examples, margin, latency):
    front = [scored(90, 9), scored(89, 6), scored(87.5, 4), scored(85, 1)]
    best = cheapest_as_good(front, OBJECTIVES, DataInfo(valid_size=examples), margin)
    assert best.metrics["latency_ms"] == latency


@pytest.mark.parametrize(
    ("accuracy", "key", "margin", "wins"),
    [
        (88, "", 0, True),
        (88, "other", 0, True),
        (88, "", 1, True),
        (88, "other", 1, False),
        (86, "", 0, False),
    ],
)
def test_a_probe_gives_way_to_a_finalist_that_it_does_not_clearly_beat(accuracy, key, margin, wins):
    probe, data = replace(scored(90), budget=Budget(0)), DataInfo(valid_size=100)
    finalist = replace(scored(accuracy), key=key, budget=Budget(30), notes={"until": 9})
    best = best_of([probe], [probe, finalist], OBJECTIVES, data, margin)
    assert best is (finalist if wins else probe)
    assert best_of([probe], [probe], OBJECTIVES, data, margin) is probe


@pytest.mark.parametrize("right", [0, 1, 290, 320])
def test_the_interval_is_wilsons_over_all_folds_and_never_empty(right):
    trial, data = scored(100 * right / 320, folds=4), DataInfo(valid_size=80)
    expected = binomtest(right, 320).proportion_ci(method="wilson")
    assert interval(trial, data) == pytest.approx([100 * end for end in expected], abs=0.01)
    assert standard_error(trial, data) > 0.3


@pytest.mark.slow
def test_status_names_the_best_trial_that_the_tie_margin_chooses(here):
    def train(job, context):
        """A larger network is better, by far less than a standard error."""
        context.report(
            {"valid_acc": 90 + 0.01 * sum(str(v).count("1") for v in job.genome.values())}
        )

    settings = {"space": "macro", "dataset": "digits", "trainer": train, "strategy": "random"}
    run = evolve.search(
        **settings, tie_margin=1, trials=6, executor="inline", quiet=True, out="run"
    )
    assert evolve.status("run")["best"]["id"] == run.best.id != run.front[0].id


def test_a_balanced_accuracy_is_as_precise_as_its_rare_class_allows():
    trial = Trial(0, {}, "", "complete", {"balanced_acc": 80.0})
    data = DataInfo(valid_size=1000, valid_counts=(990, 10))
    of_the_mean = 100 * (0.8 * 0.2 / 990 + 0.8 * 0.2 / 10) ** 0.5 / 2
    assert standard_error(trial, data, "balanced_acc") == pytest.approx(of_the_mean, abs=1e-3)
