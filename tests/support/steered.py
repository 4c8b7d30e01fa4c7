"""Steering a live sweep of a script, on whichever executor."""

import json
from pathlib import Path

import evolve
from commands import refused, run, started, until
from sweeping import write

SCRIPT = """
    import os, sys, time
    import evolve

    x = float(sys.argv[1].partition("=")[2])
    for step in range(1, 4):
        evolve.log({"loss": x + 1 / step})
    while x != 0.5 and not os.path.exists(os.path.join(HOME, "go")):
        time.sleep(0.05)
"""
SWEEP = """
    program: train.py
    method: random
    run_cap: 4
    metric: {name: loss}
    parameters:
      x: {min: 0.0, max: 1.0}
"""


def reporting(number):
    """The status, once this trial has made all its reports."""
    now = Path("run/study.journal").exists() and evolve.status("run")
    curves = {t["id"]: t["curves"].get("loss", ()) for t in now["running"]} if now else {}
    return len(curves.get(number, ())) == 3 and now


def steer(*flags):
    write("project/train.py", SCRIPT.replace("HOME", repr(str(Path.cwd()))))
    sweep = write("project/sweep.yaml", SWEEP)
    with started("sweep", sweep, "--out", "run", "--workers", 1, *flags, log="log") as process:
        (trial,) = until(lambda: reporting(0))["running"]
        now = run("status", "run", "--format", "json").json()
        assert (now["state"], now["workers"]) == ("running", [trial["worker"]])
        assert now["running"][0]["metrics"] == {"loss": trial["genome"]["x"] + 1 / 3}
        assert f"loss {trial['metrics']['loss']:.4g}" in run("status", "run").out
        assert evolve.load("run").trials[0].curves == trial["curves"]

        assert "allows 0.0 to 1.0" in refused("enqueue", "run", "x=2")
        assert json.loads(run("enqueue", "run", "x=5e-1").out) == {"x": 0.5}
        run("stop", "run", "--trial", 0)
        until(lambda: reporting(2))
        run("stop", "run")
        assert process.wait(240) == 0, Path("log").read_text()
    assert "evolve resume run" in Path("log").read_text()
    stopped = evolve.load("run")
    pruned, enqueued, unfinished = stopped.trials
    assert (pruned.state, pruned.error, pruned.curves) == (
        "pruned",
        "stopped on request",
        trial["curves"],
    )
    assert (enqueued.state, enqueued.genome) == ("complete", {"x": 0.5})
    assert evolve.status("run")["state"] == "stopped"

    Path("go").touch()
    with started("resume", "run", log="log") as process:
        assert process.wait(240) == 0, Path("log").read_text()
    trials = evolve.load("run").trials
    assert trials[:2] == stopped.trials[:2]
    assert (trials[2].genome, trials[2].losses) == (unfinished.genome, 0)
    assert [trial.state for trial in trials] == ["pruned", *["complete"] * 3]
    assert evolve.status("run")["state"] == "finished"
