"""Trials, workers and controllers that die, with real processes."""

import json
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import evolve
import toy
from commands import alive, refused, run, started, until

pytestmark = pytest.mark.slow


def acts(*names, **settings):
    seeds = [{"act": name} for name in names]
    defaults = {"space": toy.Acts, "strategy": "random", "stream": "cpu", "workers": 1}
    return evolve.search(**defaults | settings, start_from=seeds, trials=len(names), out="r")


def test_failures_are_recorded_with_their_cause_and_the_search_goes_on(here, capsys):
    names = ("work", "raise", "diverge", "exhaust", "mute", "die", "die_once", "save")
    trials = dict(zip(names, acts(*names, retries=1).trials, strict=True))
    causes = {
        "raise": "ValueError",
        "diverge": "diverged",
        "exhaust": "out of memory",
        "mute": "valid_acc was never reported; the trial gave: accuracy",
        "die": "SIGKILL",
    }
    for name, trial in trials.items():
        assert trial.state == ("failed" if name in causes else "complete")
        assert causes.get(name, "") in (trial.error or "")
    assert "Traceback" in trials["raise"].log
    assert "does die" in trials["die"].log
    assert "does raise" in Path("r/logs/trial-1.log").read_text()
    assert trials["die_once"].attempt == 1
    for shown in (capsys.readouterr().err, run("leaderboard", "r", "--all").out):
        assert "[red]bad[/red]" in shown
        assert "\x1b" not in shown


def test_a_trial_past_its_time_limit_fails_and_its_processes_end(here):
    hung, later = acts("hang", "work", trial_timeout="4s").trials
    assert (hung.state, later.state) == ("failed", "complete")
    assert "trial_timeout of 4 s" in hung.error
    assert "does hang" in hung.log
    with suppress(psutil.NoSuchProcess):
        assert not alive([psutil.Process(hung.metrics["helper"])])


def always_fails(job, context):
    raise ValueError("no such column")


def test_a_run_whose_first_trials_all_fail_stops_and_shows_why(here):
    with pytest.raises(evolve.RunError, match=r"(?s)All 5 trials.*no such column.*Traceback"):
        evolve.search(space=toy.Toy, trainer=always_fails, executor="inline", out="r")
    assert len(evolve.load("r").trials) == 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_controller_and_no_second_one_is_let_in(here, number):
    (here / "pids").mkdir()
    command = ("search", "--space", "toy:Acts", "--stream", "cpu", "--strategy", "random")
    command += ("--start-from", '{"act": "hang"}', "--trials", 1, "--out", "r")
    with started(*command, log="log", env={"TOY_PIDS": "pids"}) as controller:
        until(lambda: list((here / "pids").iterdir()))
        family = psutil.Process(controller.pid).children(recursive=True)
        assert len(family) >= 2
        assert "Another controller" in refused("resume", "r")
        assert run("leaderboard", "r", "--all", "--format", "json").json()[0]["state"] == "running"
        controller.send_signal(number)
        assert controller.wait() == (-9 if number == signal.SIGKILL else 130)
        until(lambda: not alive(family))
    if number != signal.SIGKILL:
        assert "evolve resume r" in Path("log").read_text()
        assert "Traceback" not in Path("log").read_text()
    assert evolve.load("r").trials[0].state == "running"
    assert "interrupted" in run("leaderboard", "r", "--all").out


def essence(trial):
    return trial.genome, trial.state, trial.metrics, trial.curves, trial.donor, trial.parents


def finished():
    if not Path("r/study.journal").exists():
        return []
    return [trial for trial in evolve.load("r").trials if trial.state != "running"]


@pytest.mark.parametrize(("strategy", "workers"), [("surrogate", 1), ("nsga2", 1), ("aging", 3)])
def test_after_kills_at_random_moments_a_run_ends_whole(here, strategy, workers):
    rng, total = random.Random(workers), 30
    command = ("search", "--space", "toy:Toy", "--strategy", strategy, "--trials", total)
    command += ("--set", "evolution.population=4", "--workers", workers, "--stream", "cpu")
    command += ("--executor", "local" if strategy == "nsga2" else "inline")
    seen = []
    for goal in (2, 8, 14):
        env = {"TOY_EPOCH_SECONDS": "0.02"}
        with started(*command, "--out", "r", "--resume", log="log", env=env):
            count = max(goal, min(len(seen) + 1, total))
            until(lambda count=count: len(finished()) >= count)
            time.sleep(rng.uniform(0, 0.08))
        seen = finished()
        with open("r/study.journal", "ab") as journal:
            journal.write(b'{"op_code":4,"worker_id":"torn'[: rng.randrange(1, 30)])
        assert finished() == seen

    run("resume", "r")
    done = evolve.load("r")
    assert [trial.state for trial in done.trials] == ["complete"] * total
    assert len({trial.key for trial in done.trials}) == total
    for trial in seen:
        again = done.trials[trial.id]
        assert (essence(again), again.attempt) == (essence(trial), trial.attempt)
    assert not any("blob_errors" in trial.details for trial in done.trials)
    assert done.store.names() == sorted(b.name for t in done.trials for b in t.blobs.values())
    if workers == 1:
        run(*command, "--out", "unbroken")
        assert list(map(essence, done.trials)) == list(map(essence, evolve.load("unbroken").trials))


def test_a_run_cut_off_after_any_line_of_its_journal_resumes_to_the_same_end(here):
    settings = {"space": toy.Toy, "executor": "inline", "strategy": "nsga2", "trials": 7}
    settings |= {"evolution": {"population": 3}, "keep_blobs": "all", "quiet": True}
    whole = evolve.search(**settings, out="r")
    blobs = {name: whole.store.read(name) for name in whole.store.names()}
    lines = Path("r/study.journal").read_bytes().splitlines(keepends=True)
    first = next(n for n, line in enumerate(lines) if "distributions" in json.loads(line))
    for cut in range(first, len(lines)):
        Path("r/study.journal").write_bytes(b"".join(lines[:cut]) + lines[cut][: cut * 7])
        for name, content in blobs.items():
            whole.store.write(name, content)
        resumed = evolve.search(**settings, out="r", resume=True)
        assert list(map(essence, resumed.trials)) == list(map(essence, whole.trials))
