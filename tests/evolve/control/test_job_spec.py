"""What a proposal asks for reaches the trainer, whoever wrote the strategy."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import threadpoolctl

import evolve
from commands import run
from evolve.core import Budget, Outcome, Resources
from evolve.strategies import Strategy
from evolve.strategies.pbt import Pbt
from training import TINY, digits_folder

SPEC = {"budget": Budget(7), "keep": "state", "resources": Resources(threads=3)}


class Demanding(Strategy):
    def propose(self, history, rng):
        return replace(self.explore(history, rng), **SPEC)


class OwnPbt(Pbt):
    pass


def test_a_job_has_its_proposals_spec_and_the_record_keeps_it(here):
    def train(job, context):
        threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        seen = [job.budget.epochs, job.keep, job.resources.alone, context.placement.threads]
        return Outcome({"valid_acc": 1}, details={"seen": [*seen, max(threads)]})

    settings = {"space": "toy:Toy", "executor": "inline", "trials": 1, "out": "r"}
    evolve.search(**settings, strategy=Demanding, trainer=train)
    (trial,) = evolve.load("r").trials
    assert trial.details["seen"] == [7, "state", True, 3, 3]
    assert trial.spec().items() >= SPEC.items()


def test_a_swept_function_and_a_script_are_told_their_budget(here):
    common = {"parameters": {"x": {"min": 0, "max": 9}}, "objectives": "loss", "trials": 1}
    common |= {"strategy": Demanding, "executor": "inline"}
    assert evolve.sweep(lambda config, trial: trial.epochs, **common).best.metrics["loss"] == 7
    Path("t.py").write_text(
        "from os import environ as e\nprint(f\"loss={e['EVOLVE_EPOCHS']}.{e['OMP_NUM_THREADS']}\")"
    )
    command = {"program": "t.py", "command": [sys.executable, "${program}"]}
    assert evolve.sweep(command, **common).best.metrics["loss"] == 7.3


@pytest.mark.slow
@pytest.mark.parametrize("other", ["evolve.strategies.pbt:Pbt", OwnPbt])
def test_pbt_is_the_same_by_any_name(here, other):
    def search(strategy):
        settings = {"space": "training:Dense", "genes.train.lr": {"min": 0.01, "max": 0.1}}
        run = evolve.search(**TINY | settings, strategy=strategy, trials=12, executor="inline")
        assert "optimizer" in run.best.blobs
        return [(t.genome, t.donor, t.start_mode, t.metrics) for t in run.trials]

    named = search("pbt")
    assert named[-1][2] == "continue"
    assert search(other) == named


def test_pbt_by_reference_hands_on_a_functions_checkpoints(here):
    def train(config, trial):
        trial.save(rounds := (trial.load() or 0) + 1)
        return -rounds

    settings = {"parameters": {"x": {"min": 0.0, "max": 1.0}}, "objectives": "loss", "trials": 24}
    run = evolve.sweep(train, **settings, strategy="evolve.strategies.pbt:Pbt", executor="inline")
    assert run.best.metrics["loss"] == -3


@pytest.mark.slow
def test_a_retraining_that_was_recorded_without_specs_ends_as_it_would_have(here):
    digits_folder(here / "photos", train=30, test=4)
    evolve.search(**TINY, dataset="photos", executor="inline", trials=1, out="r")
    run("retrain", "r", "--onward", "--epochs", 1, "--out", "again")
    whole, journal = evolve.load("again").best, Path("again/study.journal")
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    proposed = next(n for n, line in enumerate(lines) if "spec" in line.get("user_attrs", ()))
    del lines[proposed]["user_attrs"]["spec"], lines[proposed]["user_attrs"]["start"]
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines[: proposed + 1]))
    run("resume", "again")
    assert "test_acc" in whole.metrics
    assert evolve.load("again").best.metrics == whole.metrics


def test_a_budget_in_seconds_ends_before_the_trial_timeout(here):
    class Long(Strategy):
        def propose(self, history, rng):
            return replace(self.explore(history, rng), budget=Budget(1, seconds=500))

    def train(job, context):
        return Outcome({"valid_acc": job.budget.seconds})

    settings = {"space": "toy:Toy", "executor": "inline", "trials": 1, "trial_timeout": "100s"}
    assert evolve.search(**settings, strategy=Long, trainer=train).best.metrics["valid_acc"] == 80
