"""Replay recorded learning curves through early stopping, and report what is saved and lost.

    python experiments/early_stopping/replay.py nmt_learning_curves.csv.gz
    python experiments/early_stopping/replay.py experiments/early_stopping/cell_curves.csv

docs/benchmarks/stopping.md describes the method and both files.
"""

from __future__ import annotations

import argparse
import itertools
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import moocore
import numpy as np

from evolve.core import NeuralSpace, Space, Trial
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.core.trial import State
from evolve.errors import UsageError
from evolve.files.numbers import read_numbers
from evolve.files.tables import Table, read_table
from evolve.settings import Settings
from evolve.strategies.config import StoppingSettings
from evolve.strategies.halving import Halving


@dataclass(frozen=True)
class Curve:
    """One training run. Its score is the last loss."""

    losses: list[float]
    cost: float
    prior_epochs: float = 0


def translation_curves(table: Table) -> list[Curve]:
    """Best-so-far perplexity, against the weights of a Transformer's layers."""
    sizes = (read_numbers(table, f"x_{n}") for n in ("num_layers", "model_size", "ff_num_hidden"))
    return [
        Curve(
            list(itertools.accumulate(map(float, text.split()), min)),
            layers * (4 * d**2 + 2 * d * ff),
        )
        for text, layers, d, ff in zip(table.column("perplexity_curve"), *sizes, strict=True)
    ]


def cell_curves(table: Table) -> list[Curve]:
    """Validation error after each epoch, against FLOPs."""
    numbers = (read_numbers(table, name) for name in ("flops", "prior_epochs"))
    return [
        Curve([100 - float(accuracy) for accuracy in text.split()], flops, prior_epochs)
        for text, flops, prior_epochs in zip(table.column("valid_acc_curve"), *numbers, strict=True)
    ]


def replay(curves: Sequence[Curve], stopper: Halving, workers: int) -> History:
    """Run the curves in order, with `workers` of them taking turns to report."""
    history = History(stopper.problem.objectives)
    running: deque[Trial] = deque()
    while running or len(history) < len(curves):
        if len(running) < workers and (number := len(history)) < len(curves):
            curve = curves[number]
            trial = Trial(number, {}, str(number), prior_epochs=curve.prior_epochs)
            running.append(replace(trial, metrics={"cost": curve.cost}, curves={"loss": []}))
            history.put(running[-1])
            continue
        trial = running.popleft()
        losses, reported = curves[trial.id].losses, trial.curves["loss"]
        reported.append(losses[len(reported)])
        stopped = stopper.should_stop(trial, history)
        if stopped or len(reported) == len(losses):
            metrics = {**trial.metrics, "loss": losses[len(reported) - 1]}
            state: State = "pruned" if stopped else "complete"
            history.put(replace(trial, state=state, metrics=metrics, epochs=len(reported)))
        else:
            running.append(trial)
    return history


def hypervolume_kept(curves: Sequence[Curve], kept: Sequence[int]) -> float:
    """Of loss and log cost, scaled so that the true front spans [0, 1], up to (1.1, 1.1)."""
    points = np.array([(curve.losses[-1], np.log10(curve.cost)) for curve in curves])
    front = points[moocore.is_nondominated(points)]
    span = np.ptp(front, axis=0)
    points = (points - front.min(axis=0)) / np.where(span > 0, span, 1)
    return float(moocore.hypervolume(points[kept], ref=1.1) / moocore.hypervolume(points, ref=1.1))


def measure(
    curves: Sequence[Curve], settings: Settings, stopping: StoppingSettings, seed: int, workers: int
) -> tuple[float, float, float]:
    """For one random order, in percent: training saved and hypervolume kept, and as a control the
    hypervolume kept by training the curves in full until as much training is spent."""
    curves = [curves[row] for row in np.random.default_rng(seed).permutation(len(curves))]
    epochs = settings.train.epochs if settings.trainer else None
    history = replay(curves, Halving(Problem(Space(settings)), stopping, epochs), workers)
    spent = sum(trial.epochs for trial in history.finished)
    totals = np.cumsum([len(curve.losses) for curve in curves])
    return (
        100 * (1 - spent / totals[-1]),
        100 * hypervolume_kept(curves, [trial.id for trial in history.complete]),
        100 * hypervolume_kept(curves, list(np.flatnonzero(totals <= spent))),
    )


def report(file: Path, stopping: StoppingSettings, orders: int, workers: int) -> None:
    table = read_table(file)
    is_cells = "valid_acc_curve" in table.header
    tasks = defaultdict(list)
    read = cell_curves if is_cells else translation_curves
    for task, curve in zip(table.column("task"), read(table), strict=True):
        tasks[task].append(curve)

    print("| Task | Curves | Saved | Kept | Kept, worst order | Kept by fewer trials |")
    print("|---|---|---|---|---|---|")
    rows = []
    for task, curves in tasks.items():
        # Our own trainer's last epoch is known. Translation runs end unannounced.
        known = {"trainer": NeuralSpace.trainer, "train": {"epochs": len(curves[0].losses)}}
        settings = Settings(objectives=("loss", "cost"), **(known if is_cells else {}))
        runs = np.array([measure(curves, settings, stopping, s, workers) for s in range(orders)])
        saved, kept, control = runs.mean(axis=0)
        rows.append((saved, kept, runs[:, 1].min(), control))
        print(f"| {task} | {len(curves)} |", *(f"{share:.1f}% |" for share in rows[-1]))
    for name, summary in (("Median", np.median), ("Worst", np.min)):
        print(f"| **{name}** | |", *(f"{share:.1f}% |" for share in summary(rows, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", type=Path)
    parser.add_argument("--orders", type=int, default=20, help="random orders per task")
    parser.add_argument("--workers", type=int, default=1, help="trials in flight")
    for name in ("grace", "reduction", "dominated_by"):
        default = StoppingSettings.model_fields[name].default
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    args = parser.parse_args()
    stopping = StoppingSettings(
        enabled=True, grace=args.grace, reduction=args.reduction, dominated_by=args.dominated_by
    )
    try:
        report(args.curves, stopping, args.orders, args.workers)
    except UsageError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
