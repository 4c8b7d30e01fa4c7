"""Sweeping the built-in trainer on a fixed architecture."""

import pytest

import evolve
from commands import refused, run
from sweeping import dry_run, write

pytestmark = pytest.mark.usefixtures("here")
FILE = """
    method: bayes
    evolve:
      space: micro
      genome: nsganet
      init_channels: 4
      layers: 1
      epochs: 1
      data: {limit: 200}
    parameters:
      train.lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-1}
      train: {parameters: {weight_decay: {values: [0, 1e-4]}}}
"""


def test_a_dry_run_shows_the_settings_and_no_command():
    trials, _ = dry_run(FILE, "--trials", 2)
    assert [set(trial["config"]) for trial in trials] == [{"train.lr", "train"}] * 2
    assert trials[0]["command"] is None


def test_a_spaces_own_first_guess_does_not_jump_a_grids_queue(monkeypatch):
    monkeypatch.setattr("evolve.sweeps.space.SweepSpace.openers", lambda _: [{"x": 2}])
    trials, _ = dry_run("method: grid\nparameters: {x: {values: [1, 2]}}")
    assert [trial["config"]["x"] for trial in trials] == [1, 2]


@pytest.mark.parametrize(
    ("parameter", "fault"),
    [
        ("lr: {value: 0.1}", "Did you mean 'train.lr'"),
        ("train.momentum: {min: 0.5, max: 1.5}", "can be 1.5, and it should be less than 1"),
        ("train.batch_size: {min: 8.0, max: 64.0}", "should be a valid integer"),
    ],
)
def test_what_the_trainer_cannot_take_is_refused(parameter, fault):
    said = refused("sweep", write("sweep.yaml", f"{FILE}      {parameter}"), "--dry-run")
    assert "sweep.yaml, line 12" in said
    assert fault in said


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["surrogate", "pbt"])
def test_the_architecture_stays_and_only_pbt_hands_weights_on(strategy):
    flags = ("--strategy", strategy, "--set", "evolution.population=2", "--executor", "inline")
    run("sweep", write("sweep.yaml", FILE), "--out", "run", "--trials", 4, *flags)
    swept = evolve.load("run")

    assert [trial.state for trial in swept.trials] == ["complete"] * 4
    assert [str(objective) for objective in swept.objectives] == ["valid_acc:max"]
    assert len({trial.genome["train.lr"] for trial in swept.trials}) >= 3
    fixed = run("inspect", "--space", "micro", "--genome", "nsganet", "--format", "json").json()
    assert all(fixed["genome"].items() <= trial.genome.items() for trial in swept.trials)
    lineage = [1, 1, 2, 2] if strategy == "pbt" else [1] * 4
    assert [trial.lineage_epochs for trial in swept.trials] == lineage


@pytest.mark.parametrize(
    ("setting", "fault"),
    [
        ("weight_init=lamarckian", "cannot be lamarckian in a sweep"),
        ("train.lr=0.1", "is also one of the parameters"),
        ("confirm_epochs=2", "needs confirm"),
    ],
)
def test_a_setting_that_would_not_act_is_refused(setting, fault):
    assert fault in refused("sweep", write("sweep.yaml", FILE), "--set", setting)


@pytest.mark.slow
def test_confirm_retrains_the_best_trial_with_its_parameters():
    swept = evolve.sweep(write("sweep.yaml", FILE), trials=1, confirm=True, executor="inline")
    (confirmation,) = map(evolve.load, swept.folder.glob("confirm-*"))
    assert confirmation.best.genome == swept.best.genome
    confirmed = swept.leaderboard()[0]["confirmed"]
    assert confirmed["valid_acc"] == confirmation.best.metrics["valid_acc"]
