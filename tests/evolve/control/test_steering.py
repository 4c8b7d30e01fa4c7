"""`evolve status`, `stop` and `enqueue`."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evolve
from commands import refused, run, until
from evolve.reporting.text import sparkline
from pages import TOY
from records import done, write_run
from steered import steer

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.slow
def test_a_live_sweep_is_steered():
    steer()


def test_without_a_controller_an_enqueued_trial_waits_and_runs_once():
    first = evolve.search(**TOY, strategy="aging", trials=3, out="r")
    journal = Path("r/study.journal").read_bytes()
    assert "so it waits" in run("enqueue", "r", "a=7", "b=0").err
    assert "No controller is running" in run("stop", "r").err
    ran = run("status", "r")
    assert "Finished: 3 of 3 trials" in ran.out
    assert "1 enqueued" in ran.out
    assert "No controller is running" in ran.err
    assert Path("r/study.journal").read_bytes() == journal

    shutil.copytree("r/requests", "kept")
    run("resume", "r")
    shutil.copytree("kept", "r/requests", dirs_exist_ok=True)  # as a crash would have left it
    run("resume", "r")
    *_, trial = trials = evolve.load("r").trials
    assert len(trials) == 4
    assert trial.genome == first.best.genome | {"a": 7, "b": 0}
    assert trial.details["lineage"]
    assert "enqueued" in run("leaderboard", "r").out
    assert evolve.status("r")["enqueued"] == []


def test_an_enqueued_trial_takes_no_seeds_place():
    seeds = [dict.fromkeys("abcd", value) for value in (1, 2, 3)]
    evolve.search(**TOY, start_from=seeds, trials=1, out="r")
    genome = evolve.enqueue("r", a=5)
    run("resume", "r", "--trials", 4)
    assert [trial.genome for trial in evolve.load("r").trials] == [seeds[0], genome, *seeds[1:]]


def test_bad_requests_are_refused_at_once_or_passed_over():
    evolve.search(**TOY, strategy="random", trials=1, max_flops=30, out="r")
    assert "Did you mean" in refused("enqueue", "r", "aa=1")
    assert "allows 0 to 7" in refused("enqueue", "r", "a=8")
    assert "one value" in refused("enqueue", "r", "a")
    assert "over the limits" in refused("enqueue", "r", "a=7", "b=7", "c=7")
    assert "complete already" in refused("stop", "r", "--trial", 0)
    assert "has no trial 5" in refused("stop", "r", "--trial", 5)
    assert "no run in" in refused("status", "nowhere")
    Path("r/requests").mkdir()
    Path("r/requests/1.json").write_text("{")
    Path("r/requests/2.json").write_text('{"kind": "enqueue", "genome": {"a": 1}}')
    said = run("resume", "r", "--trials", 2).err
    assert "1.json is no request" in said
    assert "An enqueued trial is dropped" in said
    assert [trial.request for trial in evolve.load("r").trials] == [None, None]


def test_from_python_a_stopped_search_returns_and_keeps_its_checkpoint():
    def running():
        return Path("r/status.json").exists() and evolve.status("r")["running"]

    looping = {"space": "toy:Acts", "start_from": [{"act": "loop"}], "trials": 1, "out": "r"}
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(evolve.search, **TOY | looping)
        until(lambda: running() and running()[0]["metrics"])
        assert evolve.stop("r")
        (trial,) = searching.result().trials
    assert searching.result().stopped
    assert int(searching.result().store.get(trial.checkpoint)) == len(trial.curves["valid_acc"])

    assert not evolve.stop("r", trial=0)
    (trial,) = evolve.search(**TOY | looping, resume=True).trials
    assert (trial.state, trial.error) == ("pruned", "stopped on request")


def test_status_falls_back_on_the_record():
    trials = [done({"a": 1}, {"loss": 2.0}), done({"a": 2}, {}, state="running")]
    write_run("r", ["loss:min"], trials)
    Path("r/status.json").write_text("{")
    now = evolve.status("r")
    assert (now["state"], now["best"]["id"], now["running"][0]["id"]) == ("interrupted", 0, 1)


def test_status_loads_nothing_slow():
    evolve.search(**TOY, strategy="random", trials=1, out="r")
    command = [sys.executable, "-X", "importtime", "-m", "evolve", "status", "r"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"optuna", "numpy", "rich"}


def test_a_sparkline_ends_with_the_latest_report(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert sparkline([0, None, 7, 1]) == "▁█▂"
    assert sparkline([0] * 999 + [1])[-2:] == "▁█"
    assert sparkline([1e308, -1e308]) == "█▁"


def test_a_trial_that_does_not_listen_is_ended_after_the_grace():
    began, freed = threading.Event(), threading.Event()

    def train(config):
        began.set()
        freed.wait()
        return {"loss": config["x"]}

    sweep = {"parameters": {"x": {"value": 1}}, "method": "grid", "objectives": "loss"}
    with ThreadPoolExecutor(1) as pool:
        sweeping = pool.submit(
            evolve.sweep, train, **sweep, grace=0.1, executor="inline", out="r", quiet=True
        )
        try:
            until(began.is_set)
            evolve.stop("r", 0)
            (trial,) = sweeping.result(60).trials
        finally:
            freed.set()
    assert (trial.state, trial.error) == ("pruned", "stopped on request")
