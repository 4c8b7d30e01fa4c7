"""Searches to a deadline on simulated machines: the real controller and strategy, a virtual clock.

python experiments/deadline/simulate.py --minutes 1 10 60 --seeds 101 102 103

Each line compares the accuracy of the network that validation chooses with an oracle's. With the
first release on PYTHONPATH, it simulates that release's strategy.
"""

import argparse
import itertools
import statistics
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from curves import accuracy, network_of, table
from machines import MACHINES, SimulatedExecutor

from evolve.control import ledger
from evolve.control.controller import Controller
from evolve.control.proposer import Proposer
from evolve.core import DataInfo
from evolve.core.problem import Problem
from evolve.record.folder import RunFolder
from evolve.record.requests import Requests
from evolve.settings.components import strategy_class
from evolve.settings.overrides import Overrides
from evolve_spaces.stages import StagesSpace

try:
    from evolve.workflows.dispatch import make_plan
except ModuleNotFoundError:  # the first release, which is the baseline
    from evolve.workflows.start import make_plan

CIFAR = DataInfo(train_size=45_000, valid_size=5_000)


class Unrecorded:
    """Stands in for the journal and the blob store, since a simulation keeps nothing."""

    def __init__(self, seconds=0.0):
        self.seconds = lambda trials: seconds

    def __getattr__(self, name):
        return lambda *arguments: None


@cache
def _settings(given):
    return make_plan(Overrides().add({"dataset": "digits", "time": 60} | dict(given))).settings


def search(machine, seconds, seed=0, data=CIFAR, after=None, **given):
    """Run one search, or extend the one `after` which it comes. Give its history and executor."""
    changes = {"time": seconds, "seed": seed, "stream": machine.stream}
    settings = _settings(tuple(given.items())).model_copy(update=changes)
    proposer = Proposer(strategy_class(settings.strategy)(Problem(StagesSpace(settings, data))))
    trials, executor = [], SimulatedExecutor(machine, settings, data, seed)
    if after is not None:
        history, executor = after
        trials = [
            trial if trial.id in history.stored else replace(trial, blobs={})
            for trial in history.trials.values()
        ]
        executor.restart()
    # The first release's ledger reads the `time` module, and later ones a `WorkClock`.
    clock = SimpleNamespace(monotonic=lambda: executor.now)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(ledger, create=True, time=clock, WorkClock=lambda: clock.monotonic),
    ):
        record = Unrecorded(executor.now)
        book = ledger.Ledger(record, trials, settings, proposer, record, lambda: None)
        Controller(book, executor, Requests(RunFolder(Path(folder)))).run()
    return book.history, executor


def best_accuracy(history, executor, most_flops=float("inf")):
    """Give the true accuracy of the network that validation chooses, within a cost."""
    within = [trial for trial in history.front if trial.metrics["flops"] <= most_flops]
    best = max(within, key=lambda trial: trial.metrics["valid_acc"], default=None)
    return executor.truth[best.id] if best else 10.0


def oracle(machine, seconds, data=CIFAR, cores=None):
    """Give the best accuracy of one network that has all the time, in its best recipe.

    The oracle knows the curve of every measured network and every design. It never validates, and
    on the CPU it trains on this many `cores`, by default all.
    """
    designs = itertools.chain(*StagesSpace(_settings(()), data).ladders())
    genomes = [*designs, *(known["genome"] for known in table().values())]
    machine = replace(machine, threads=cores or machine.devices * machine.threads)
    scores = []
    for network, batch_size, cutout in itertools.product(
        map(network_of, genomes), (64, 128, 256, 512, 1024), (0, 8)
    ):
        left = (
            seconds - machine.worker_startup - machine.first_startup - machine.startup_of(network)
        )
        examples = max(left, 0) / machine.seconds_per_example(network, batch_size)
        scores.append(accuracy(network, examples, batch_size, cutout, data.train_size))
    return max(scores)


def show_trials(history, executor):
    for trial in history.finished:
        print(
            f"  {trial.id:4} ends at {trial.finished_at:7.1f} s after {trial.seconds:6.1f}: "
            f"{trial.metrics['flops'] / 1e6:7.2f} MFLOPs, {trial.epochs:6.1f} epochs, "
            f"{executor.truth.get(trial.id, 0):.1f}%, from {trial.donor}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machines", nargs="+", choices=MACHINES, default=list(MACHINES)[:4])
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 10, 60])
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--devices", type=int, help="in place of the machine's")
    parser.add_argument("--trials-per-device", type=int, help="in place of the machine's")
    parser.add_argument("--train-size", type=int, default=CIFAR.train_size)
    parser.add_argument("--valid-size", type=int, default=CIFAR.valid_size)
    parser.add_argument("--front", type=float, nargs="*", default=[], help="at these MFLOPs")
    parser.add_argument("--trials", action="store_true", help="list every trial")
    given = parser.parse_args()
    data = DataInfo(train_size=given.train_size, valid_size=given.valid_size)
    changes = {n: getattr(given, n) for n in ("devices", "trials_per_device") if getattr(given, n)}
    for name, minutes in itertools.product(given.machines, given.minutes):
        machine = replace(MACHINES[name], **changes)
        runs = [search(machine, 60 * minutes, seed, data) for seed in given.seeds]
        for run in runs * given.trials:
            show_trials(*run)
        scores, best = [best_accuracy(*run) for run in runs], oracle(machine, 60 * minutes, data)
        one_core = ""
        if machine.stream == "cpu":
            one_core = f", on one core {oracle(machine, 60 * minutes, data, cores=1):.2f}"
        front = [
            round(statistics.fmean(best_accuracy(*run, most * 1e6) for run in runs), 1)
            for most in given.front
        ]
        starting = statistics.fmean(run[1].startup_seconds / run[1].now for run in runs)
        print(
            f"{name}, {minutes:g} min: {statistics.fmean(scores):.2f} "
            f"({min(scores):.1f} to {max(scores):.1f}), oracle {best:.2f}{one_core}; "
            f"{statistics.fmean(len(run[0]) for run in runs):.0f} trials, "
            f"start-ups {starting / machine.devices:.0%}",
            *front,
            flush=True,
        )


if __name__ == "__main__":
    main()
