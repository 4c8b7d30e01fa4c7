"""The deadline scheduler on the simulator's machines, with the real controller."""

import importlib
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

from evolve.core import DataInfo


@pytest.fixture(scope="module")
def sim():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "experiments/deadline")
        yield importlib.import_module("simulate")


def finals(history):
    return [trial for trial in history.trials.values() if "until" in trial.notes]


@pytest.mark.parametrize(
    ("machine", "seconds", "gap"), [("H100", 60, 1.2), ("8 H100s", 60, 1.0), ("TPU", 600, 0.7)]
)
def test_an_accelerator_ends_near_the_oracle_and_on_time(sim, machine, seconds, gap):
    history, executor = sim.search(sim.MACHINES[machine], seconds)
    assert sim.best_accuracy(history, executor) > sim.oracle(sim.MACHINES[machine], seconds) - gap
    assert 0.97 * seconds < executor.now <= seconds
    assert {trial.state for trial in history.finished} == {"complete"}
    assert executor.startup_seconds < seconds * executor.machine.devices / 3


def test_two_cores_give_a_front_whose_best_is_near_that_of_one_core_with_all_the_time(sim):
    machine, data = sim.MACHINES["two cores"], DataInfo(train_size=8000, valid_size=2000)
    runs = [sim.search(machine, 96, seed, data) for seed in range(4)]
    mean = statistics.fmean(sim.best_accuracy(*run) for run in runs)
    assert mean > sim.oracle(machine, 96, data, cores=1) - 2
    for history, _ in runs:
        assert sum(trial in history.front for trial in finals(history)) >= 4


def test_a_shared_gpu_trains_its_leader_alone_and_the_followers_side_by_side(sim):
    history, executor = sim.search(sim.MACHINES["H100"], 60)
    leader, *followers = finals(history)
    assert leader.details["trials_at_once"] == 1
    assert leader.metrics["flops"] > 300e6
    assert min(trial.details["trials_at_once"] for trial in followers[:4]) >= 4
    assert sim.best_accuracy(history, executor, most_flops=22e6) > 87


def test_a_slow_first_trial_is_not_taken_for_a_slow_machine(sim):
    history, _ = sim.search(replace(sim.MACHINES["H100"], first_startup=12), 60)
    assert finals(history)[0].metrics["flops"] > 80e6


def test_three_trials_on_a_cpu_worker_cost_nothing(sim):
    machine = sim.MACHINES["two cores"]
    one, three = (sim.search(replace(machine, trials_per_device=n), 96) for n in (1, 3))
    assert sim.best_accuracy(*three) == sim.best_accuracy(*one)


def test_the_recipe_follows_the_machine_and_the_budget(sim):
    on_gpu = finals(sim.search(sim.MACHINES["H100"], 120)[0])
    assert on_gpu[0].recipe == {
        "batch_size": 512,
        "lr": pytest.approx(0.3, abs=0.01),
        "crop": None,
        "cutout": 8,
    }
    assert "cutout" not in on_gpu[-1].recipe
    assert max(trial.epochs for trial in on_gpu) > 100
    assert on_gpu[0].budget.validate_every > 1
    on_cpu = finals(sim.search(sim.MACHINES["two cores"], 15)[0])
    assert on_cpu[0].recipe == {"batch_size": 64}


def test_settings_that_the_user_gives_stay(sim):
    given = {"train.batch_size": 256, "train.lr": 0.1, "train.cutout": 0}
    history, _ = sim.search(sim.MACHINES["H100"], 120, **given)
    assert {name for trial in history.finished for name in trial.recipe} == {"crop"}


def test_mutation_begins_only_once_more_training_has_stopped_paying(sim):
    def children(seconds):
        history, _ = sim.search(sim.MACHINES["H100"], seconds, max_flops="30M")
        return [
            t for t in history.finished if t.parents and history.trials[t.parents[0]].key != t.key
        ]

    assert not children(30)
    assert len(bred := children(150)) >= 5
    assert min(child.budget.epochs for child in bred) == 40


def test_a_finished_search_that_is_extended_plans_for_the_time_that_is_added(sim):
    machine = sim.MACHINES["two cores"]
    short = sim.search(machine, 60)
    before = sim.best_accuracy(*short)
    extended = sim.best_accuracy(*sim.search(machine, 600, after=short))
    assert extended > max(before + 4, sim.best_accuracy(*sim.search(machine, 600)) - 1.5)


def test_the_last_of_a_limited_number_of_trials_are_finals(sim):
    history, executor = sim.search(sim.MACHINES["two cores"], 96, trials=5)
    assert [trial.id for trial in finals(history)] == [3, 4]
    assert executor.now > 90
