"""Runs each side of the race alone on the machine, and gives its trials in order of finishing.

A trial has a genome, key, flops, valid_acc, the path of its weights, and `at`: the seconds from
the start of the command to the trial's end.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import sizes
import store

import evolve


def baseline(settings, home):
    trials = store.read(home / "trials.json")
    if not trials or trials[-1]["at"] < settings["time"]:
        subprocess.run(sizes.command("baseline.py", settings, home), check=True)
    return store.read(home / "trials.json")


def ours(settings, home):
    """`evolve search`, begun or continued until it has run for the settings' time."""
    notes = store.read(home / "clock.json", {"time": 0})
    if notes["time"] < settings["time"]:
        store.write(home / "settings.json", settings | {"keep_blobs": "all"})
        flags = ["--config", home / "settings.json", "--out", home / "run", "--resume"]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
        notes["launches"] = [*notes.get("launches", []), time.time()]
        store.write(home / "clock.json", notes)
        with (home / "output.txt").open("a") as log:
            command = [sys.executable, "-m", "evolve", "search", *flags]
            subprocess.run(command, env=environment, stdout=log, stderr=log, check=True)
        store.write(home / "clock.json", notes | {"time": settings["time"]})
    run = evolve.load(home / "run")
    lead = _lead(run, notes["launches"])
    return [
        {
            "genome": trial.genome,
            "key": trial.key,
            "flops": trial.metrics["flops"],
            "valid_acc": trial.metrics["valid_acc"],
            "weights": str(run.folder / "blobs" / trial.blobs["weights"].name),
            "at": round(lead + trial.finished_at, 2),
            "lineage_epochs": trial.lineage_epochs,
        }
        for trial in sorted(run.trials, key=lambda trial: trial.order)
        if trial.state == "complete"
    ]


def _lead(run, launches):
    """The seconds from the launch of the command until the run's own clock started."""
    ends = [frozen.datetime_complete.timestamp() for frozen in run.study.trials]
    end, clock = min(zip(ends, (trial.finished_at for trial in run.trials), strict=True))
    return end - clock - max(launch for launch in launches if launch < end)
