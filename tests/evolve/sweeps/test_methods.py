"""Hyperband, and how `bayes` scores a trial."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evolve
from evolve.core import Trial
from evolve.core.history import History
from evolve.core.objectives import Objective
from evolve.settings.sweeps.file import read_bands
from evolve.strategies.hyperband import Hyperband
from evolve.sweeps.place import Place


@pytest.mark.parametrize(
    ("spec", "bands"),
    [
        ({"min_iter": 3}, [3, 9, 27, 81]),
        ({"min_iter": 2, "eta": 2}, [2, 4, 8, 16]),
        ({"max_iter": 27, "s": 2}, [3, 9]),
        ({"max_iter": 10, "s": 5, "eta": 3}, [1, 3]),
    ],
)
def test_bands(spec, bands):
    assert read_bands({"type": "hyperband", **spec}, Place())["bands"][:4] == bands


def stops(curves, objectives, eta=3):
    """Whether the last of these running trials is stopped, with one band at iteration 2."""
    trials = [Trial(number, {}, str(number), curves=c) for number, c in enumerate(curves)]
    history = History(list(map(Objective.parse, objectives)), trials)
    return Hyperband([2], eta).should_stop(trials[-1], history)


@given(st.lists(st.integers(0, 5) | st.none(), min_size=1, max_size=12), st.integers(2, 4))
def test_a_trial_stops_if_it_is_strictly_worse_than_the_threshold(values, eta):
    losses = [math.inf if value is None else value for value in values]
    expected = losses[-1] > sorted(losses)[int(len(losses) / eta)]

    not_there_yet = {"m": [-9]}
    assert stops([not_there_yet, *({"m": [9, v]} for v in values)], ["m:min"], eta) == expected
    assert stops([{"m": [9, v and -v]} for v in values], ["m:max"], eta) == expected
    assert not stops([{"m": [9, v, v]} for v in values], ["m:min"], eta)


def test_with_several_objectives_only_a_dominated_trial_stops():
    field = [{"a": [0, 1], "b": [0, 1]}] * 5
    assert stops([*field, {"a": [0, 2], "b": [0, 1]}], ["a:min", "b:min"])
    assert not stops([*field, {"a": [0, 9], "b": [0, 0]}], ["a:min", "b:min"])
    assert not stops([*field, {"a": [0, 9]}], ["a:min", "b:min"])


def sweep(function, **more):
    x = {"x": {"min": 0.0, "max": 1.0}}
    keys = {"parameters": x, "metric": {"name": "loss"}, "executor": "inline", "quiet": True}
    return evolve.sweep(function, **keys | more)


def test_a_band_at_the_last_iteration_costs_no_result(here):
    def train(config):
        for _ in range(3):
            evolve.log(loss=config["x"])

    swept = sweep(train, early_terminate={"type": "hyperband", "min_iter": 3}, trials=8)
    assert {trial.state for trial in swept.trials} == {"complete"}


def test_bayes_seeks_the_best_value_and_the_record_keeps_the_last(here):
    def train(config):
        evolve.log(loss=(config["x"] - 0.2) ** 2)
        evolve.log(loss=1 + (config["x"] - 0.9) ** 2)

    swept = sweep(train, trials=18)
    assert sum(abs(trial.genome["x"] - 0.2) < 0.05 for trial in swept.trials[10:]) >= 5
    assert all(trial.metrics["loss"] >= 1 for trial in swept.trials)


def test_no_trial_starts_once_the_target_is_reached(here):
    metric = {"name": "score", "goal": "maximize", "target": 0.95}
    swept = sweep(lambda config: config["x"], method="random", metric=metric, trials=500)
    assert [t.id for t in swept.trials if t.metrics["score"] >= 0.95] == [len(swept.trials) - 1]
