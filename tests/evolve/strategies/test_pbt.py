"""Population-based training, through real sweeps of functions."""

import statistics
import time

import numpy as np
import pytest

import evolve

pytestmark = pytest.mark.usefixtures("here")
PARAMETERS = {
    "lr": {"distribution": "log_uniform_values", "min": 1e-3, "max": 2.0},
    "batch": {"distribution": "q_uniform", "min": 8, "max": 64, "q": 8},
    "optimiser": {"values": ["sgd", "adam"]},
    "beta": {"min": 0.8, "max": 0.9, "when": {"optimiser": "adam"}},
    "width": {"min": 1, "max": 1000, "perturb": False},
}


def sweep(function, population=4, **more):
    keys = {"parameters": PARAMETERS, "objectives": "loss", "strategy": "pbt", "trials": 24}
    fixed = {"executor": "inline", "quiet": True, "evolution": {"population": population}}
    return evolve.sweep(function, **keys | more, **fixed)


def remember(config, trial):
    """The checkpoint is the schedule so far."""
    schedule = [*(trial.load() or []), config]
    trial.save(schedule)
    total = sum(past["lr"] for past in schedule)
    return {"loss": -total, "cost": total + sum(past["batch"] for past in schedule) / 64}


@pytest.mark.parametrize(("objectives", "workers"), [("loss", 1), ("loss", 4), ("loss,cost", 2)])
def test_children_continue_good_parents_within_bounds(objectives, workers):
    def train(config, trial):
        time.sleep(trial.id * 7 % 5 / 200 * (workers > 1))  # so that they finish out of order
        return remember(config, trial)

    swept = sweep(train, objectives=objectives, workers=workers)

    assert [trial.state for trial in swept.trials] == ["complete"] * 24
    changed = 0
    for child in swept.trials[4:]:
        parent, genome = swept.trials[child.donor], child.genome
        assert (child.start_mode, child.generation) == ("continue", parent.generation + 1)
        assert 1e-3 <= genome["lr"] <= 2 and genome["batch"] in range(8, 65, 8)
        assert (
            0.8 <= genome["beta"] <= 0.9 if genome["optimiser"] == "adam" else "beta" not in genome
        )
        assert genome["width"] == parent.genome["width"]
        changed += genome != parent.genome
    assert changed == 10 if workers == 1 else changed > 0  # with more, timing decides who copies
    for trial in swept.front:
        assert swept.checkpoint(trial.id) == [past.genome for past in swept.schedule(trial.id)]
    assert max(len(swept.schedule(trial.id)) for trial in swept.trials) >= 6
    if workers == 1:
        assert len(list((swept.folder / "blobs").iterdir())) <= 5


def test_the_worse_half_copies_the_best_and_the_rest_go_on():
    trials = sweep(remember).trials
    for generation in range(5):
        ranked = sorted(trials[4 * generation :][:4], key=lambda trial: trial.metrics["loss"])
        for place, member in enumerate(ranked):
            child = trials[member.id + 4]
            assert child.donor == (member.id if place < 2 else ranked[0].id)
            assert (child.genome == trials[child.donor].genome) == (place < 2)


def test_a_failed_member_is_replaced():
    def train(config, trial):
        assert trial.id not in (0, 1, 2, 3, 5, 12, 13, 14, 15)
        return remember(config, trial)

    swept = sweep(train)
    assert all(trial.state == "complete" and trial.donor is not None for trial in swept.trials[16:])


def test_a_resumed_run_equals_an_unbroken_one():
    sweep(remember, trials=10, out="broken")
    resumed, whole = sweep(remember, out="broken", resume=True), sweep(remember)
    assert [(t.genome, t.donor, t.metrics) for t in resumed.trials] == [
        (t.genome, t.donor, t.metrics) for t in whole.trials
    ]


@pytest.mark.slow
def test_beats_random_search_at_equal_steps_where_the_schedule_matters():
    curvature = 1 / np.arange(1, 51)

    def best(strategy, trials, seed):
        def train(config, trial):
            rng, saved = np.random.default_rng(trial.own_seed), trial.load()
            weights = np.ones(50) if saved is None else saved
            for noise in np.sqrt(curvature) * rng.standard_normal((8000 // trials, 50)):
                weights = weights - config["lr"] * (curvature * weights + noise)
            trial.save(weights)
            return curvature @ weights**2 / 2

        keys = {"strategy": strategy, "trials": trials, "seed": seed}
        return sweep(train, 8, parameters={"lr": PARAMETERS["lr"]}, **keys).best.metrics["loss"]

    ours = statistics.median(best("pbt", 80, seed) for seed in range(3))
    assert ours < 0.8 * statistics.median(best("random", 8, seed) for seed in range(5))
