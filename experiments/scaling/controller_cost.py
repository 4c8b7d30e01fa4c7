"""The controller's time and memory for each instant trial, as a run grows."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from rich.console import Console

from evolve.control.observer import Observer, Status
from evolve.core import Context, Job, Ordered, Space, Trial
from evolve.reporting.terminal import PlainLines
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from evolve.workflows.running.launch import launch


class Instant(Space):
    """Forty genes and two objectives, like a cell search."""

    genes = tuple(Ordered(f"gene{number}", range(8)) for number in range(40))

    def cost(self, genome):
        return {"flops": 1 + sum(genome.values())}


def train(job: Job, context: Context) -> dict[str, float]:
    """Leaves weights, as a real trial does, for the controller to keep or delete."""
    context.save_blob("weights", b"weights")
    return {"valid_acc": sum(value ** (n % 4 / 4) for n, value in enumerate(job.genome.values()))}


class Reading(NamedTuple):
    trials: int
    seconds: float
    cpu_seconds: float
    resident_bytes: int


class Meter(Observer):
    """Reads the clocks and the memory at each tenth of the run."""

    def __init__(self, trials: int) -> None:
        self.readings: list[Reading] = []
        self._step = trials // 10

    def finished(self, trial: Trial, status: Status) -> None:
        if (done := len(status.history.finished)) % self._step == 0:
            memory = psutil.Process().memory_info().rss
            self.readings.append(Reading(done, status.seconds, time.process_time(), memory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--executor", default="ray")
    parser.add_argument("--strategy", default="random")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    meter = Meter(options.trials)
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "output").open("w") as output:
        run = {"space": Instant, "trainer": train, "stream": "cpu", "out": Path(scratch, "run")}
        launch(
            make_plan,
            Overrides().add(vars(options) | run),
            False,
            [meter, PlainLines(Console(file=output))],
        )

    print("| Trials | Wall time a trial | Controller's CPU time a trial | Memory a trial |")
    print("|---|---|---|---|")
    for before, after in zip(meter.readings, meter.readings[1:], strict=False):
        trials, *spent = (new - old for new, old in zip(after, before, strict=True))
        wall, cpu, memory = (amount / trials for amount in spent)
        print(
            f"| {before.trials:,} to {after.trials:,} | {wall * 1e3:.1f} ms | {cpu * 1e3:.1f} ms "
            f"| {memory / 1e3:.0f} kB |"
        )


if __name__ == "__main__":
    main()
