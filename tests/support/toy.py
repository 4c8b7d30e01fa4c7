"""A space and trainer without torch, whose trials inherit, checkpoint and fail on request."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from evolve.core import Categorical, Ordered, Outcome, Space
from evolve.core.job import BlobError


class Toy(Space):
    """4,096 genomes. Accuracy rises with lineage training, so a lost donor shows in the result."""

    genes = tuple(Ordered(name, range(8)) for name in "abcd")
    trainer = "toy:train"

    def cost(self, genome):
        return {"flops": 10 + sum(genome[name] for name in "abcd"), "params": 1 + genome["a"]}

    def coverage(self, donor, child):
        return (1 + sum(donor[name] == child[name] for name in "abcd")) / 5


class Six(Toy):
    genes = (Ordered("a", range(3)), Ordered("b", range(2)), *(Ordered(n, [0]) for n in "cd"))


def train(job, context):
    """Three epochs of TOY_EPOCH_SECONDS each. A trial's "weights" are its ancestors' ids."""
    state = {"lineage": [], "epoch": 0}
    try:
        if job.checkpoint:
            state = json.loads(context.load_blob(job.checkpoint))
        elif job.start:
            state["lineage"] = json.loads(context.load_blob(job.start.blobs["weights"]))
    except BlobError:
        pass
    a, b, c, d = (job.genome[name] for name in "abcd")
    while state["epoch"] < 3:
        if context.checkpoint_due:
            context.save_checkpoint(json.dumps(state).encode())
        time.sleep(float(os.environ.get("TOY_EPOCH_SECONDS", 0)))
        state["epoch"] += 1
        age = 3 * len(state["lineage"]) + state["epoch"]
        if context.report({"valid_acc": 50 + 3 * a + b - abs(c - d) + 10 * age / (age + 5)}):
            return None
    context.save_blob("weights", json.dumps([*state["lineage"], job.trial]).encode())
    return Outcome(details={"lineage": state["lineage"], "pid": os.getpid()})


ACTS = ("work", "raise", "diverge", "exhaust", "hang", "die", "die_once", "mute", "loop", "save")


class Acts(Space):
    """One trial for each way of behaving."""

    genes = (Categorical("act", ACTS),)
    objectives = ("valid_acc",)
    trainer = "toy:act"


def act(job, context):
    """Do what the genome's `act` says."""
    print(f"trial {job.trial} does {job.genome['act']}", flush=True)
    match job.genome["act"]:
        case "raise":
            raise ValueError("[red]bad[/red] \x1b[2J luck")
        case "diverge":
            return {"valid_acc": float("nan")}
        case "exhaust":
            bytearray(1 << 60)
        case "hang":
            helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            context.report({"pid": os.getpid(), "helper": helper.pid})
            if folder := os.environ.get("TOY_PIDS"):
                Path(folder, f"{os.getpid()}-{helper.pid}").touch()
            time.sleep(600)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "die_once" if job.attempt == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        case "mute":
            return {"accuracy": 1}
        case "loop":
            step = int(context.load_blob(job.checkpoint)) if job.checkpoint else 0
            while True:
                if context.checkpoint_due:
                    context.save_checkpoint(str(step).encode())
                step += 1
                if context.report({"valid_acc": step}):
                    return None
                time.sleep(0.01)
        case "save":
            before = context.load_blob(job.start.blobs["weights"]) if job.start else b""
            context.save_blob("weights", before + b"x")
    for step in (1, 2):
        context.report({"valid_acc": step})
    return {"valid_acc": 3, "pid": os.getpid()}
