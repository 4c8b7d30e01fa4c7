"""Measures the time that `evolve.optimize` adds to each trial of an objective with ten params.

The objective takes microseconds and notes when it starts, so the time from one start to the next
is all overhead: the proposal, the messages to and from a worker process, and the synced record.

    python experiments/optimize/overhead.py [--trials 1000] [--results overhead.jsonl]
"""

import argparse
import json
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna

import evolve

WINDOW = 0.3
"""The share of the trials before each mark that are averaged. It spans two refits of the model."""


def objective(trial):
    trial.set_user_attr("began", time.monotonic())
    loss = sum((trial.suggest_float(f"x{n}", -5, 5) - n / 2) ** 2 / (n + 1) for n in range(5))
    loss += (math.log10(trial.suggest_float("lr", 1e-6, 1, log=True)) + 3) ** 2
    loss += abs(trial.suggest_float("dropout", 0, 0.5, step=0.05) - 0.2)
    loss += abs(math.log2(trial.suggest_int("units", 8, 1024, log=True)) - 7)
    loss += abs(trial.suggest_int("layers", 1, 8) - 3)
    return loss + (trial.suggest_categorical("optimizer", ["sgd", "adam", "muon"]) != "adam")


def starts_with_evolve(trials):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        run = evolve.optimize(objective, trials=trials, workers=1, out=f"{folder}/run", quiet=True)
    return [trial.metrics["began"] for trial in run.trials]


def starts_with_tpe(trials):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, trials)
    return [trial.user_attrs["began"] for trial in study.trials]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("overhead.jsonl"))
    given = parser.parse_args()
    rows = []
    for method, starts in ("evolve", starts_with_evolve), ("tpe in memory", starts_with_tpe):
        gaps = 1000 * np.diff(starts(given.trials + 1))
        for mark in sorted({min(100, given.trials), given.trials}):
            near = gaps[round(mark * (1 - WINDOW)) : mark]
            figures = {"mean_ms": near.mean(), "median_ms": np.median(near), "most_ms": near.max()}
            rounded = {name: round(float(value), 1) for name, value in figures.items()}
            rows.append(json.dumps({"method": method, "trials": mark, **rounded}))
            print(rows[-1], flush=True)
    given.results.write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
