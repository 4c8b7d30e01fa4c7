"""What an unchanged Optuna objective can do under `evolve.optimize`."""

import copy
import math
import pickle
import random
from functools import partial

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import evolve
from evolve.core.asking import distribution_text, labels_of, nearest_param, read_distribution
from evolve.record.study import Record
from optuna_objectives import EXAMPLES, quadratic

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore:Choices for a categorical", "ignore:Stochastic Optimizer"),
]
optimize = partial(evolve.optimize, executor="inline", quiet=True)
HEAVY = ("pytorch", "lightgbm", "xgboost", "lightning")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in HEAVY)) for name in EXAMPLES]
)
def test_an_objective_in_the_style_of_optunas_examples_runs_unchanged(name, monkeypatch):
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v4-8")  # Lightning asks torch_xla, even for a CPU
    objective, directions = EXAMPLES[name]
    optuna.create_study(directions=directions).optimize(objective, 1)
    run = optimize(objective, directions=directions, trials=13)
    assert len(run.trials) == 13 and run.best
    assert all("diverged" in trial.error for trial in run.trials if trial.state == "failed")
    assert len({trial.key for trial in run.trials}) == 13
    recorded = Record(run.folder / "study.journal").study.trials
    for trial, stored in zip(run.trials * 2, recorded + run.study.trials, strict=True):
        assert trial.genome and trial.genome.keys() == stored.params.keys()
    if name in ("pruning", *HEAVY):
        longest = len(run.best.curves["value"])
        assert any(t.state == "pruned" and len(t.curves["value"]) < longest for t in run.trials)


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_the_search_finds_the_optimum_in_either_direction(direction, sign):
    run = optimize(lambda trial: sign * quadratic(trial), direction=direction, trials=25)
    assert abs(run.best.genome["x"]) < 1
    assert run.study.best_params == run.best.genome
    assert (
        run.study.best_value
        == run.best.metrics["value"]
        == sign * quadratic(optuna.trial.FixedTrial(run.best.genome))
    )


def test_a_genome_holds_exactly_what_its_trial_asked_for():
    seen = {}

    def objective(trial):
        assert isinstance(trial, optuna.Trial)
        assert trial.study.direction == optuna.study.StudyDirection.MINIMIZE
        layers = trial.suggest_int("layers", 1, 3)
        units = [trial.suggest_int(f"units_{n}", 16, 128, step=16) for n in range(layers)]
        assert trial.suggest_int("layers", 1, 3) == layers
        trial.suggest_float("fixed", 0.5, 0.5)
        trial.suggest_categorical("norm", [None, False, "batch"])
        dropout = trial.suggest_float("dropout", 0, 0.5, step=0.1)
        seen[trial.number] = trial.params
        return abs(sum(units) - 200) + dropout

    run = optimize(objective, trials=20, workers=2)
    assert repr([trial.genome for trial in run.trials]) == repr([seen[n] for n in range(20)])
    assert {len(trial.genome) for trial in run.trials} == {5, 6, 7}


def test_an_optimum_at_the_end_of_a_dependent_range_is_found():
    def objective(trial):
        x = trial.suggest_float("x", 0, 10)
        return (x - 4) ** 2 - trial.suggest_float("y", 0, x)

    run = optimize(objective, trials=30)
    assert all(trial.genome["y"] <= trial.genome["x"] for trial in run.trials)
    assert run.best.metrics["value"] < -4.2  # the least is -4.25


def test_a_small_space_is_tried_once_and_the_run_ends():
    def objective(trial):
        low = trial.suggest_int("low", 1, 3)
        return low + trial.suggest_int("high", low, 3)

    run = optimize(objective, trials=50)
    pairs = [(trial.genome["low"], trial.genome["high"]) for trial in run.trials]
    assert set(pairs) == {(1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (3, 3)} and len(pairs) < 9


def test_choices_that_are_objects_reach_the_objective_and_are_stored_by_name():
    choices = [np.tanh, dict, (64, 32), np.int64(3), lambda: 1, lambda: 2, math.inf]

    def objective(trial):
        return choices.index(trial.suggest_categorical("choice", choices[:3])) + len(
            str(trial.suggest_categorical("other", choices[3:]))
        )

    run = optimize(objective, trials=20, out="run")
    assert len({trial.key for trial in run.trials}) == 12
    assert {repr(t.genome["choice"]) for t in run.trials} == {"'tanh'", "'dict'", "[64, 32]"}
    assert {t.genome["other"] for t in run.trials} == {3, "<lambda>", "<lambda> #2", "Infinity"}


def curve(trial, asks=True):
    x = trial.suggest_float("x", 0, 1)
    for step in range(7):
        trial.report(x + 1 / (step + 1), step)
        if asks and trial.should_prune():
            raise optuna.TrialPruned
    return x


def test_a_pruned_trial_ends_at_a_rung_and_a_complete_one_has_the_value_returned():
    run = optimize(curve, trials=10)
    assert {len(t.curves["value"]) for t in run.trials if t.state == "pruned"} in ({2}, {2, 6})
    assert all(t.metrics["value"] == t.genome["x"] for t in run.trials if t.state == "complete")


@pytest.mark.parametrize(
    ("objective", "settings"),
    [
        (partial(curve, asks=False), {}),
        (curve, {"early_stopping": False}),
        (curve, {"early_stopping": {"grace": 10}}),
    ],
    ids=["it never asks", "stopping is off", "the grace is long"],
)
def test_no_trial_is_pruned_unless_it_asks_and_the_settings_allow(objective, settings):
    run = optimize(objective, trials=10, **settings)
    assert [(t.state, len(t.curves["value"])) for t in run.trials] == [("complete", 7)] * 10


def test_a_slow_start_does_not_count_against_a_trial_that_asks_only_after_a_warm_up():
    def objective(trial):
        for step in range(7):
            trial.report(10 + trial.number if step < 3 else abs(trial.number - 4), step)
            if step >= 3 and trial.should_prune():
                raise optuna.TrialPruned
        return abs(trial.number - 4)

    run = optimize(objective, trials=9)
    assert run.best.id == 4
    assert (run.trials[8].state, len(run.trials[8].curves["value"])) == ("pruned", 6)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_of_dependent_params_is_recorded_as_it_ran(seed):
    seen = {}

    def objective(trial):
        program, last = random.Random(seed), trial.suggest_int("first", 1, 4)
        for name in "abcde":
            asks = [
                partial(trial.suggest_int, name, last, last + program.choice([0, 6]), step=3),
                partial(trial.suggest_int, name, 1, program.choice([last, 2**63]), log=True),
                partial(trial.suggest_float, name, last / 10, last / 10 + 0.5, step=0.25),
                partial(trial.suggest_float, name, 0, 1 / last),
                partial(trial.suggest_categorical, name, [0, False, 1, True, None]),
            ]
            ask, skipped = program.choice(asks), program.randrange(1, 8)
            if last != skipped:
                last = 1 + int(10 * (ask() or 0)) % 4
        seen[trial.number] = trial.params
        return last

    for trial in optimize(objective, trials=14).trials:
        assert trial.state == "complete", trial.error
        assert repr(trial.genome) == repr(seen[trial.id])


def test_a_trial_that_returns_when_told_to_prune_is_not_ranked_by_its_partial_score():
    def objective(trial):
        try:
            return curve(trial)
        except optuna.TrialPruned:
            return -1

    run = optimize(objective, trials=10)
    assert run.best.metrics["value"] >= 0 and any(t.state == "pruned" for t in run.trials)


def test_steps_out_of_order_are_not_compared(caplog):
    def objective(trial):
        for step in (2, 0, 1):
            trial.report(trial.suggest_float("x", 0, 1), step)
            assert not trial.should_prune()
        return trial.params["x"]

    assert {trial.state for trial in optimize(objective, trials=8).trials} == {"complete"}
    assert "out of order" in caplog.text


@pytest.mark.parametrize(
    ("ending", "state", "error"),
    [
        (lambda: math.nan, "failed", "diverged: value is not finite"),
        (lambda: math.inf, "pruned", "the objective returned inf"),
        (lambda: None, "failed", "returned None. Return one number for each direction"),
        (lambda: "0.1", "failed", "returned '0.1'"),
        (lambda: (1, 2), "failed", "returned 2 value(s), and the run has 1 direction(s)"),
        (lambda: 1 / 0, "failed", "ZeroDivisionError"),
        (optuna.TrialPruned("too big"), "pruned", "the objective pruned it: too big"),
    ],
)
def test_a_trial_without_a_score_keeps_its_params_and_the_run_goes_on(ending, state, error):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.report(-1, 0)
        if trial.number != 1:
            return x
        if isinstance(ending, Exception):
            raise ending
        return ending()

    run = optimize(objective, trials=3)
    assert [trial.state for trial in run.trials] == ["complete", state, "complete"]
    assert error in run.trials[1].error and run.trials[1].genome.keys() == {"x"}


def test_a_tight_constraint_is_met_and_no_trial_that_breaks_it_wins():
    def objective(trial):
        x, y = (trial.suggest_float(name, -10, 10) for name in "xy")
        trial.set_constraint("disc", math.hypot(x - 5, y - 5) - 1)  # under 1% of the square
        return x + y

    run = optimize(objective, trials=25)
    assert run.best.details["constraints"]["disc"] <= 0
    broken = [trial for trial in run.trials if trial.details["constraints"]["disc"] > 0]
    assert all(t.state == "pruned" and "constraint disc" in t.error for t in broken)
    assert min(trial.metrics["value"] for trial in broken) < run.best.metrics["value"]


def test_user_attributes_are_stored_and_numbers_among_them_are_metrics():
    def objective(trial):
        attributes = {"rounds": np.int64(7), "folds": np.ones(2), "value": 9, "model": object()}
        for name, value in attributes.items():
            trial.set_user_attr(name, value)
        return 1

    (trial,) = optimize(objective, trials=1).trials
    assert trial.metrics == {"rounds": 7, "value": 1}
    stored = {"rounds": 7, "folds": [1, 1], "value": 9, "model": "<object object>"}
    assert trial.details["user_attrs"] == stored


def test_a_deep_copy_of_a_trial_still_reports_and_a_pickled_one_asks_for_nothing_new():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        copy.deepcopy(trial).report(0.5, 0)
        elsewhere = pickle.loads(pickle.dumps(trial))
        assert elsewhere.suggest_float("x", 0, 1) == x
        with pytest.raises(evolve.EvolveError, match="another process"):
            elsewhere.suggest_float("y", 0, 1)
        return x

    assert optimize(objective, trials=1).best.curves == {"value": [0.5]}


def test_objectives_can_be_named_in_place_of_directions():
    run = optimize(lambda t: (quadratic(t), 1), objectives="loss:min,size:max", trials=2)
    assert run.best.metrics.keys() == {"loss", "size"}


@pytest.mark.parametrize("strategy", ["random", "nsga2", "aging", "optuna:tpe", "optuna:gp"])
def test_another_strategy_searches_a_conditional_and_dependent_space(strategy):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        is_deep = trial.suggest_categorical("deep", [False, True])
        return x + (trial.suggest_float("y", 0, x) if is_deep else 1)

    small = {"evolution.population": 4} if strategy in ("nsga2", "aging") else {}
    run = optimize(objective, strategy=strategy, trials=12, **small)
    assert len({trial.key for trial in run.trials if trial.state == "complete"}) == 12


def test_several_values_may_be_returned_in_an_array():
    run = optimize(lambda t: np.array([quadratic(t), 2]), directions=["minimize"] * 2, trials=1)
    assert run.best.metrics["value1"] == 2


@pytest.mark.parametrize("sets_constraint", [False, True])
def test_constraints_left_only_for_a_samplers_constraints_func_get_a_warning(
    sets_constraint, caplog
):
    def objective(trial):
        trial.set_user_attr("constraint", (-1,))
        if sets_constraint:
            trial.set_constraint("size", -1)
        return quadratic(trial)

    optimize(objective, trials=2)
    assert caplog.text.count("constrains nothing") == (not sets_constraint)


def asks_for_the_best(trial):
    return trial.study.best_value


class Stopping:
    def __call__(self, trial):
        trial.study.stop()


@pytest.mark.parametrize(
    ("objective", "keywords", "advice"),
    [
        (asks_for_the_best, {}, "read run.best"),
        (lambda t: asks_for_the_best(t), {}, "trial.study.best_value"),
        (partial(Stopping()), {}, "target"),
        (Stopping, {}, "an instance of a callable class"),
        (lambda trial, data: 0, {}, "functools.partial"),
        (quadratic, {"n_trials": 3}, "trials=N"),
        (quadratic, {"pruner": optuna.pruners.MedianPruner()}, "early_stopping"),
        (quadratic, {"storage": "sqlite:///a.db"}, "from_run"),
        (quadratic, {"from_run": optuna.create_study()}, "add_trials"),
        (quadratic, {"parameters": {}}, "use evolve.sweep"),
        (quadratic, {"config": "sweep.yaml"}, "as keywords"),
        (quadratic, {"method": "grid"}, "every parameter before"),
        (quadratic, {"strategy": "pbt"}, "every parameter before"),
        (quadratic, {"direction": "maximise"}, "Did you mean 'maximize'"),
        (quadratic, {"directions": "minimize"}, "Give a list"),
        (quadratic, {"directions": ["minimize"] * 5}, "into constraints"),
        (quadratic, {"direction": "minimize", "objectives": "loss"}, "Give only one"),
        (quadratic, {"epochs": 3}, "built-in trainer"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(objective, keywords, advice, here):
    with pytest.raises(evolve.UsageError, match=advice):
        optimize(objective, trials=1, out="run", **keywords)
    assert not list(here.iterdir())


def test_a_hidden_use_of_the_other_trials_fails_and_is_not_given_an_empty_study():
    def objective(trial):
        study = trial.study
        return len(study.trials)

    with pytest.raises(evolve.RunError, match=r"Read run\.trials"):
        optimize(objective, trials=1)


@given(st.integers(1, 50), st.integers(0, 20), st.integers(1, 7), st.floats(-1e3, 1e3))
def test_the_nearest_param_is_allowed_and_is_its_own_nearest(low, steps, step, wanted):
    high = low + steps * step
    for distribution in (
        IntDistribution(low, high, step=step),
        IntDistribution(low, high, log=True),
        FloatDistribution(low / 10, high / 10, step=step / 10),
        FloatDistribution(low, high, log=True),
    ):
        param = nearest_param(distribution, wanted)
        assert distribution._contains(param) and type(param) is type(distribution.low)
        assert nearest_param(read_distribution(distribution_text(distribution)), param) == param


def test_every_choice_is_found_again_by_its_label():
    choices = [None, True, 1, 0.5, "1", (1, 2), {"a": 1}, {(1,): 2}, object(), object(), math.nan]
    distribution = CategoricalDistribution(choices)
    for choice, label in zip(choices, labels_of(choices), strict=True):
        assert nearest_param(distribution, label) is choice
