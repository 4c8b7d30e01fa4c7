"""Nothing is lost to a deadline, a kill, a suspension or a resume, with real processes."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import evolve
from commands import run, started, until
from evolve.core import Budget
from evolve.strategies import Proposal, Strategy

pytestmark = pytest.mark.slow
HERE = {"PYTHONPATH": ":".join([str(Path(__file__).parent), *sys.path])}


class OneFinal(Strategy):
    """Gives one trial all the time."""

    def propose(self, history, rng):
        budget = Budget(10**6, self.settings.time - history.seconds - 1)
        return None if history.trials else Proposal(self.problem.sample(rng), budget=budget)


def count(job, context):
    """Count steps of 10 ms until the budget is spent. The count is the score."""
    steps = int(context.load_blob(job.checkpoint)) if job.checkpoint else 0
    while context.seconds_left > 0 and not context.should_stop:
        if context.checkpoint_due:
            context.save_checkpoint(str(steps).encode())
        time.sleep(0.01)
        steps += 1
    return {"valid_acc": steps}


def final_of(seconds):
    names = ("--strategy", "test_deadlines:OneFinal", "--set", "trainer=test_deadlines:count")
    return ("search", "--space", "toy:Toy", *names, "--workers", 1, "--time", seconds, "--out", "r")


def checkpointed():
    try:
        found = evolve.load("r")
        return found if found.trials and found.trials[0].checkpoint else None
    except evolve.EvolveError:
        return None


def test_a_kill_costs_a_small_share_of_the_deadline_and_the_clock_keeps_the_rest(here):
    with started(*final_of(100), log="log", env=HERE) as process:
        until(lambda: (found := checkpointed()) and found.trials[0].seconds > 5, seconds=90)
        process.kill()
    killed = evolve.load("r")
    assert killed.seconds > killed.trials[0].seconds - 1.5


def test_a_checkpointed_final_is_scored_although_no_time_is_left_for_a_worker_to_start(here):
    with started(*final_of(30), log="log", env=HERE) as process:
        until(checkpointed)
        process.send_signal(signal.SIGINT)
        process.wait()
    stopped = evolve.load("r")
    steps = int(stopped.store.get(stopped.trials[0].checkpoint))
    left = f"{stopped.seconds + 0.01}s"
    with started("resume", "r", "--time", left, log="log", env=HERE) as again:
        assert again.wait() == 0
    assert evolve.load("r").best.metrics["valid_acc"] == steps > 0


def test_an_ordinary_trial_that_the_time_cuts_off_goes_on_after_a_resume(here):
    given = {"dataset": "digits", "space": "training:Dense", "strategy": "random", "trials": 1}
    given |= {"epochs": 10**5, "executor": "inline", "workers": 1, "out": "r"}
    first = evolve.search(given, time=8)
    (cut,) = first.trials
    assert (cut.state, cut.checkpoint is not None) == ("running", True)
    run("resume", "r", "--time", f"{first.seconds + 4}s")
    (later,) = evolve.load("r").trials
    before, after = cut.curves["valid_loss"], later.curves["valid_loss"]
    assert after[: len(before)] == before
    assert len(after) > len(before) > 0


class TooLate(Strategy):
    """Finds the time that is left too short, as a scheduler does just before the deadline."""

    def propose(self, history, rng):
        return None


@pytest.mark.parametrize(
    "flags",
    [
        "--dataset digits --time 0.01s",
        "--space toy:Toy --strategy test_deadlines:TooLate --time 1h",
    ],
)
def test_a_time_too_short_for_any_trial_always_ends_with_the_same_advice(here, monkeypatch, flags):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    said = " ".join(run("search", *flags.split(), "--executor", "inline").err.split())
    assert "No trial is complete: the time was too short for any to finish" in said


def test_a_suspension_does_not_count_as_work():
    program = (
        "import sys, time; from evolve.core.clock import WorkClock\n"
        "clock, began = WorkClock(), time.monotonic()\n"
        "print(flush=True); input(); print([clock(), time.monotonic() - began])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        time.sleep(4)
        process.send_signal(signal.SIGCONT)
        worked, passed = json.loads(process.communicate("\n")[0])
    assert passed - worked > 3.9
