"""Our surrogate inside a user's own Optuna study."""

import math
import pickle
import statistics
import time

import moocore
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from evolve.core import When
from evolve.errors import UsageError
from evolve.integrations.optuna import SurrogateSampler
from evolve.settings import Settings
from evolve.strategies.inferred.space import StudySpace


def run(objective, trials, sampler=None, directions=("minimize",), **options):
    study = optuna.create_study(sampler=sampler or SurrogateSampler(seed=0), directions=directions)
    study.optimize(objective, trials, **options)
    return study


def bowl(trial):
    x = trial.suggest_float("x", -5, 5)
    lr = trial.suggest_float("lr", 1e-6, 1, log=True)
    return (x - 1) ** 2 + (math.log10(lr) + 4) ** 2


def random_best(objective, trials):
    studies = [run(objective, trials, optuna.samplers.RandomSampler(seed)) for seed in range(5)]
    return statistics.median(study.best_value for study in studies)


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_beats_random_sampling_in_either_direction(direction, sign):
    study = run(lambda trial: sign * bowl(trial), 25, directions=[direction])
    assert sign * study.best_value < random_best(bowl, 25) / 4


def test_every_kind_of_param_gets_an_allowed_value_of_its_type():
    choices = [None, True, "text", 2.5, math.nan]

    def objective(trial):
        dropout = trial.suggest_float("dropout", 0.1, 0.7, step=0.2)
        units = trial.suggest_int("units", 16, 128, step=16)
        batch = trial.suggest_int("batch", 1, 1024, log=True)
        assert min(abs(dropout - level) for level in (0.1, 0.3, 0.5, 0.7)) < 1e-9
        assert type(units) is int and units in range(16, 129, 16)
        assert type(batch) is int and 1 <= batch <= 1024
        assert trial.suggest_categorical("choice", choices) in choices
        assert trial.suggest_int("fixed", 3, 3) == 3
        return dropout + abs(units - 96) / 16

    assert run(objective, 25).best_value == pytest.approx(0.1)


def size(params):
    return params["width"] * params["depth"]


def trade_off(trial):
    width, depth = trial.suggest_int("width", 1, 30), trial.suggest_int("depth", 1, 30)
    return 1 / width + 1 / depth + trial.suggest_float("waste", 0, 1), size(trial.params)


@pytest.mark.parametrize("cost", [None, size])
def test_finds_a_better_front_than_random_sampling(cost):
    def hypervolume(sampler):
        study = run(trade_off, 25, sampler, ["minimize", "minimize"])
        points = [(trial.values[0], math.log(trial.values[1])) for trial in study.trials]
        return moocore.hypervolume(points, ref=[2.1, 7])

    controls = [hypervolume(optuna.samplers.RandomSampler(seed)) for seed in range(5)]
    assert hypervolume(SurrogateSampler(seed=0, cost=cost)) > max(controls)


def test_the_cost_of_many_candidates_is_weighed():
    asked = []
    sampler = SurrogateSampler(seed=0, cost=lambda params: asked.append(params) or size(params))
    run(trade_off, 12, sampler, ["minimize", "minimize"])
    assert len(asked) > 500


def branching(trial):
    if trial.suggest_categorical("optimizer", ["sgd", "adam"]) == "sgd":
        return 10 + trial.suggest_float("momentum", 0, 1)
    layers = trial.suggest_int("layers", 1, 2)
    misses = [(trial.suggest_float(f"x{n}", -3, 3) - 1) ** 2 for n in range(layers)]
    return sum(misses) + 10 * (2 - layers)


def test_optimises_inside_a_branch():
    assert run(branching, 45).best_value < min(0.05, random_best(branching, 45))


def test_conditions_are_read_from_the_trials():
    distributions = {
        "beta": FloatDistribution(0, 1),
        "kind": CategoricalDistribution(["a", "b"]),
        "layers": IntDistribution(1, 3),
        "third": FloatDistribution(0, 1),
    }
    trials = [
        {"kind": "a", "layers": 1, "beta": 0.5},
        {"kind": "b", "layers": 1},
        {"kind": "a", "layers": 3, "beta": 0.1, "third": 0.2},
    ]
    genes = StudySpace(Settings(), distributions, trials, None).genes
    assert {gene.name: gene.when for gene in genes if gene.when} == {
        "beta": When("kind", ["'a'"]),
        "third": When("layers", [3]),
    }


def test_a_range_may_depend_on_another_param():
    def objective(trial):
        high = trial.suggest_int("high", 0, 9)
        value = trial.suggest_int("value", 0, high)
        assert value <= high
        return -value

    assert run(objective, 25).best_value <= -7


def test_a_narrowed_range_is_followed():
    study = run(lambda trial: abs(trial.suggest_float("x", -100, 100) - 50), 15)
    study.optimize(lambda trial: abs(trial.suggest_float("x", 0, 1) - 0.3), 20)
    assert min(trial.value for trial in study.trials[15:]) < 0.005


def test_threads_never_get_the_same_params():
    def objective(trial):
        first = trial.suggest_int("a", 0, 5)
        time.sleep(0.02)
        return first + trial.suggest_int("b", 0, 5)

    study = run(objective, 1)
    study.optimize(objective, 24, n_jobs=4)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 25


def test_a_space_that_is_used_up_is_sampled_again():
    study = run(lambda trial: trial.suggest_int("a", 0, 3), 8)
    assert sorted(trial.value for trial in study.trials[:4]) == [0, 1, 2, 3]
    assert len(study.get_trials(states=[TrialState.COMPLETE])) == 8


def test_survives_pruned_failed_and_infinite_trials():
    def objective(trial):
        if trial.number == 3:
            raise ArithmeticError
        x = trial.suggest_float("x", -5, 5)
        if x < -3:
            raise optuna.TrialPruned
        if x > 4:
            raise ArithmeticError
        return math.inf if x > 3 else bowl(trial)

    study = run(objective, 35, catch=ArithmeticError)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED", "FAIL"}
    assert study.best_value < 0.2


def test_keeps_mostly_within_constraints():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint("floor", 0.5 - x)
        return x

    study = run(objective, 30)
    assert statistics.median(trial.value for trial in study.trials[15:]) > 0.4


def test_enqueued_trials_are_run_and_learnt_from():
    study = optuna.create_study(sampler=SurrogateSampler(seed=0))
    for a in (0, 1, 2, 4, 99):
        study.enqueue_trial({"a": a})
    with pytest.warns(UserWarning, match="out of range"):
        study.optimize(lambda trial: trial.suggest_int("a", 0, 4), 6)
    assert [trial.value for trial in study.trials] == [0, 1, 2, 4, 99, 3]


@pytest.mark.slow
def test_a_resumed_study_with_a_pickled_sampler_equals_an_unbroken_one(tmp_path):
    storage, sampler = f"sqlite:///{tmp_path}/study.db", SurrogateSampler(seed=0)
    optuna.create_study(storage=storage, study_name="s", sampler=sampler).optimize(bowl, 12)
    sampler = pickle.loads(pickle.dumps(sampler))
    resumed = optuna.load_study(storage=storage, study_name="s", sampler=sampler)
    resumed.optimize(bowl, 3)

    assert [t.params for t in resumed.trials] == [t.params for t in run(bowl, 15).trials]


def test_a_sampler_forgets_an_earlier_study():
    sampler = SurrogateSampler(seed=0)
    run(lambda trial: -bowl(trial), 13, sampler)
    assert run(bowl, 13, sampler).trials[-1].params == run(bowl, 13).trials[-1].params


@pytest.mark.parametrize(
    ("objectives", "cost", "message"), [(5, None, "up to 4"), (1, size, "second objective")]
)
def test_unsuitable_studies_are_refused_at_the_first_trial(objectives, cost, message):
    with pytest.raises(UsageError, match=message):
        run(bowl, 1, SurrogateSampler(cost=cost), ["minimize"] * objectives)


def rank_up_to_width(trial):
    width = trial.suggest_int("width", 1, 64, log=True)
    return abs(width - 9) + trial.suggest_int("rank", 1, width)


def kernel_within_size(trial):
    size = trial.suggest_int("size", 2, 16, step=2)
    kernel = trial.suggest_int("kernel", 1, size)
    return size + kernel + trial.suggest_int("stride", 1, kernel)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("objective", [rank_up_to_width, kernel_within_size])
def test_trials_are_distinct_where_a_range_depends_on_another_param(objective, seed):
    study = run(objective, 25, SurrogateSampler(seed=seed))
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 25
