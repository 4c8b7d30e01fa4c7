"""Retraining a swept trial by replaying its lineage."""

import json
import os
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import evolve
from commands import run as command
from evolve.core.job import Preempted
from evolve.strategies.retraining import Stage, rescaled
from looping import EXAMPLE, WIDTHS, age, build, train
from sweeping import sweep_script

pytestmark = pytest.mark.usefixtures("here")
grid = partial(evolve.sweep, executor="inline", quiet=True, method="grid", out="run")


def regress(config, trial):
    """Only the first rate is high enough to learn, and only the last is low enough to settle."""
    x = torch.linspace(-1, 1, 32)[:, None]
    trial.inherit(model := nn.Linear(1, 1), x)
    optimiser = torch.optim.SGD(model.parameters(), config["lr"])
    for _ in range(trial.epochs or 2):
        for _ in range(30):
            optimiser.zero_grad()
            (loss := (model(x) - 5 * x - 9).abs().mean()).backward()
            optimiser.step()
        trial.report(loss=loss)


def test_a_winner_with_a_decayed_rate_retrains_and_confirms_to_its_searched_loss():
    rates = {"lr": {"values": [0.7, 0.03, 0.001]}}
    run = grid(regress, parameters=rates, objectives="loss", confirm=True)
    assert run.best.genome == {"lr": 0.001} and run.best.metrics["loss"] < 0.01
    retrained = evolve.retrain(run, seeds=2, quiet=True)
    assert [trial.epochs for trial in retrained.trials] == [6, 6]
    assert max(trial.metrics["loss"] for trial in retrained.trials) < 0.01
    assert run.leaderboard()[0]["confirmed"]["loss"] < 0.01
    assert evolve.retrain(retrained, quiet=True).best.metrics["loss"] < 0.01


@pytest.mark.parametrize(("last", "rates"), [(0.29, [(20, 17)]), (0.2, [(20, 15), (1, 2)])])
def test_fewer_epochs_train_the_winners_network_with_the_rates_that_learnt_fastest(last, rates):
    def scripted(config, trial):
        trial.inherit(model := build(config), EXAMPLE)
        for _ in range(trial.epochs or 10):
            age(model, config["lr"])
            trial.report(loss=losses.get((config["width"], config["lr"]), 1))

    losses = {(2, 3): 0.9, (2, 8): 0.8, (2, 20): 0.4, (2, 1): 0.3, (3, 1): last}
    parameters = {"width": {"values": [2, 3]}, "lr": {"values": [3, 8, 20, 1]}}
    run = grid(scripted, parameters=parameters, objectives="loss", trials=1, out="run")
    for width, lr in list(losses)[1:]:
        command("enqueue", "run", f"width={width}", f"lr={lr}")
    run = grid(scripted, parameters=parameters, objectives="loss", trials=5, resume=True)
    assert [trial.id for trial in run.schedule()] == [0, 1, 2, 3, 4]
    (source,) = evolve.retrain(run, function=scripted, epochs=17).settings.retrain.sources
    assert [(stage.genome["lr"], stage.budget) for stage in source.schedule] == rates
    assert {stage.genome["width"] for stage in source.schedule} == {3}


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        ([], [(2, 1), (3, 1), (4, 1)]),
        (["--epochs=9"], [(2, 3), (3, 3), (4, 3)]),
    ],
)
def test_retrain_says_its_schedule_and_trains_for_the_epochs_in_all(flags, stages, caplog):
    grid(train, parameters=WIDTHS, objectives="rounds:max")
    ran = command("retrain", "run", *flags, "--format=json")
    (row,) = json.loads(ran.out)["trials"]
    assert [(stage["genome"]["width"], stage["epochs"]) for stage in row["schedule"]] == stages
    assert row["mean"]["rounds"] == row["mean"]["epochs"] == sum(epochs for _, epochs in stages)
    assert f"{stages[-1][1]} epoch(s) as trial 2 with width=4" in caplog.text


def test_an_interrupted_replay_goes_on_from_its_last_stage():
    widths = []

    def interrupted(config, trial):
        widths.append(config["width"])
        if widths == [2, 3]:
            raise Preempted
        train(config, trial)

    run = grid(train, parameters=WIDTHS, objectives="rounds:max")
    best = evolve.retrain(run, function=interrupted, quiet=True).best
    assert widths == [2, 3, 3, 4]
    assert (best.metrics["rounds"], best.epochs, best.curves["rounds"]) == (3, 3, [1, 2, 3])


def test_a_replay_keeps_one_split():
    splits = []

    def noting(config, trial):
        model = build(config)
        splits.append((trial.seed, *torch.randperm(20).tolist()))
        trial.inherit(model, EXAMPLE)
        return age(model)

    run = grid(noting, parameters=WIDTHS, objectives="rounds:max")
    evolve.retrain(run, function=noting, seeds=2, quiet=True)
    assert [len(set(splits[n : n + 3])) for n in (0, 3, 6)] == [1, 1, 1]
    assert splits[3] != splits[6]


def test_population_training_is_replayed_through_its_checkpoints():
    def accumulate(config, trial):
        trial.save(total := (trial.load() or 0) + config["lr"])
        trial.report(total=total)

    settings = {"method": "bayes", "strategy": "pbt", "trials": 12, "evolution": {"population": 3}}
    rates = {"lr": {"min": 0.0, "max": 1.0}}
    run = grid(accumulate, parameters=rates, objectives="total:max", **settings)
    retrained = evolve.retrain(run, function=accumulate, quiet=True)
    assert len(run.schedule()) > 2
    assert retrained.best.metrics["total"] == run.best.metrics["total"]


SCRIPT = """
    import os, sys, evolve, looping

    open(os.environ["EVOLVE_TRIAL_DIR"] + "/checkpoint", "x")  # no earlier stage has left one
    evolve.inherit(model := looping.build({"width": int(sys.argv[1][-1])}), looping.EXAMPLE)
    evolve.log(rounds=looping.age(model))
"""


@pytest.mark.slow
def test_a_script_is_replayed(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(build.__code__.co_filename), os.pathsep)
    file = "method: grid\nparameters: {width: {values: [2, 3]}}"
    run, _ = sweep_script(SCRIPT, file, "--objectives", "rounds:max", "--executor", "inline")
    assert evolve.retrain(run, quiet=True).best.metrics["rounds"] == 2


@given(st.lists(st.integers(0, 50), min_size=2, max_size=30), st.integers(1, 200))
def test_rescaled_stages_keep_their_order_end_with_the_winner_and_add_up(lengths, epochs):
    stages = rescaled([Stage(trial=n, genome={}, epochs=e) for n, e in enumerate(lengths)], epochs)
    trials = [stage.trial for stage in stages]
    assert trials == sorted(trials) and trials[-1] == len(lengths) - 1
    assert sum(stage.budget for stage in stages) == epochs
    assert min(stage.budget for stage in stages) >= 1
