"""How a run begins and ends."""

import itertools
import json
import threading
from pathlib import Path

import pytest

import evolve
import toy
from commands import run
from evolve.blobs import FolderStore
from evolve.core import Outcome
from training import TINY, TINY_FLAGS

TOY = {"space": "toy:Toy", "executor": "inline", "strategy": "random", "out": "r"}
FLAGS = [part for name, value in TOY.items() for part in (f"--{name}", value)]


def test_deleting_the_blobs_that_a_record_has_lost_spares_their_successors(here, monkeypatch):
    evolve.search(**TOY, trials=1, keep_blobs="all")
    journal = Path("r/study.journal")
    behind = journal.read_bytes()
    evolve.search(**TOY, trials=2, resume=True)
    journal.write_bytes(behind)

    rewritten, write, delete = threading.Event(), FolderStore.write, FolderStore.delete
    monkeypatch.setattr(FolderStore, "write", lambda *call: (write(*call), rewritten.set()))
    monkeypatch.setattr(FolderStore, "delete", lambda *call: (rewritten.wait(), delete(*call)))
    resumed = evolve.search(**TOY, trials=2, resume=True)
    assert [resumed.store.get(t.blobs["weights"]) for t in resumed.trials] == [b"[0]", b"[1]"]
    assert len(resumed.store.names()) == 2


@pytest.mark.parametrize("earlier_run", [False, True])
def test_start_from_says_which_genes_it_drew(here, caplog, earlier_run):
    source = json.dumps(dict.fromkeys("abcd", 1))
    if earlier_run:
        source = str(evolve.search(**TOY | {"out": "earlier"}, trials=1).folder)
    evolve.search(**TOY | {"out": "whole"}, trials=1, start_from=[source])
    assert not caplog.messages
    genes = {"train.lr": {"min": 0.01, "max": 0.1}}
    (trial,) = evolve.search(**TOY, trials=1, start_from=[source], genes=genes).trials
    (message,) = caplog.messages
    assert message.endswith(f"drawn at random: train.lr={trial.genome['train.lr']}.")


@pytest.mark.slow
def test_a_latency_limit_that_nothing_meets(here):
    limit = ("--max-latency", "0.001ms", "--executor", "inline")
    said = run("search", *TINY_FLAGS, *limit, "--trials", 3, "--out", "r", code=1).err
    trials = evolve.load("r").trials
    assert [trial.state for trial in trials] == ["pruned"] * 3
    lowest = min(trial.metrics["latency_ms"] for trial in trials)
    assert "3 of 3 were over --max-latency 0.001ms" in said
    assert f"lowest latency among them was {lowest:g} ms" in said


def test_a_run_with_no_complete_trial_says_what_became_of_them(here, monkeypatch):
    def train(job, context):
        return Outcome(declined="too deep") if job.trial else {"valid_acc": 1 / 0}

    monkeypatch.setattr(toy, "train", train)
    said = run("search", *FLAGS, "--trials", 3, code=1).err
    assert "No trial is complete. 1 of 3 failed (trial 0: ZeroDivisionError" in said
    assert "2 of 3 pruned (trial 2: too deep)" in said
    assert evolve.search(**TOY, resume=True).best is None


def test_a_run_whose_time_ran_out_first_says_so(here):
    start = ("--space", "toy:Acts", "--start-from", '{"act": "loop"}', "--workers", 1)
    said = run("search", *FLAGS, *start, "--time", "0.3s").err
    assert "No trial is complete" in said
    assert "evolve resume r" in said


@pytest.mark.parametrize(("notice", "warned"), [(None, True), ("10", True), ("60", False)])
def test_a_ray_job_that_would_be_killed_before_its_grace_is_over(here, monkeypatch, notice, warned):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    if notice:
        monkeypatch.setenv("RAY_JOB_STOP_WAIT_TIME_S", notice)
    said = run("search", *FLAGS, "--trials", 1).err
    assert ('{"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "60"}}' in said) == warned


@pytest.mark.parametrize("strategy", ["random", "surrogate", "nsga2", "grid"])
def test_each_architecture_gets_one_latency_verdict(here, monkeypatch, strategy):
    """The machine is noisy: it finds every other network too slow, however often it measures."""
    noise = itertools.cycle([9.0, 1.0])
    monkeypatch.setattr("evolve_trainers.trainer.latency_of", lambda *_: next(noise))
    genes = {"train.lr": [0.01, 0.02, 0.04]}
    settings = {
        "space": "training:Dense",
        "genes": genes,
        "strategy": strategy,
        "max_latency": "5ms",
    }
    trials = evolve.search(**TINY | settings, executor="inline", trials=12).trials
    verdicts = {}
    for trial in trials:
        verdicts.setdefault(trial.genome["width"], []).append(trial.state)
    assert sorted(verdicts.values()) == [["complete"] * 3] + [["pruned"]] * 2


def test_a_run_that_gives_up_says_how_to_follow_the_failure(here):
    said = run("search", *FLAGS, "--set", "trainer=builtins:int", "--trials", 9, code=1).err
    assert "All 5 trials so far failed, so the run has stopped. Trial 4: TypeError" in said
    assert said.split()[-7:] == [
        "log:",
        "r/logs/trial-4.log",
        "rerun:",
        "evolve",
        "rerun",
        "r",
        "4",
    ]
