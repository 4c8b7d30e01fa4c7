"""Compares `evolve.optimize` with `study.optimize` and its default TPE, on the same objectives.

python experiments/optimize/compare.py tpe evolve    # adds the missing rows to results.jsonl
python experiments/optimize/compare.py               # prints the table
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import optuna
from tasks import TASKS
from threadpoolctl import threadpool_limits

import evolve


def tpe(objective, seed, trials):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, trials)
    return [trial.value for trial in study.trials]


def with_evolve(objective, seed, trials):
    with tempfile.TemporaryDirectory() as folder:
        run = evolve.optimize(
            objective, trials=trials, seed=seed, executor="inline", out=f"{folder}/run", quiet=True
        )
        return [trial.metrics.get("value") for trial in run.trials]


METHODS = {"tpe": tpe, "evolve": with_evolve}


def read(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def best_so_far(rows, task, method):
    """Return the best value after each trial, with a row for each seed."""
    chosen = [row["values"] for row in rows if (row["task"], row["method"]) == (task, method)]
    return np.fmin.accumulate(np.array(chosen, dtype=float), axis=1)


def table(rows):
    """Yield a line for each task, with medians over seeds and the means in brackets."""
    yield "| Task | TPE | evolve | Difference of the means | Trials to TPE's result |"
    yield "|---|---|---|---|---|"
    for task in dict.fromkeys(row["task"] for row in rows):
        theirs, ours = (best_so_far(rows, task, method) for method in METHODS)
        cells = [f"{np.median(b[:, -1]):.4g} ({b[:, -1].mean():.4g})" for b in (theirs, ours)]
        error = np.sqrt(sum(b[:, -1].var(ddof=1) / len(b) for b in (theirs, ours)))
        cells.append(f"{ours[:, -1].mean() - theirs[:, -1].mean():+.2g} ± {error:.2g}")
        reached = [
            np.flatnonzero(average(ours, axis=0) <= average(theirs[:, -1]) + 1e-12)
            for average in (np.median, np.mean)
        ]
        cells.append("{} ({})".format(*(at[0] + 1 if len(at) else "never" for at in reached)))
        yield f"| {task} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", help="tpe, evolve or both")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results.jsonl"))
    given = parser.parse_args()
    done = {(row["method"], row["seed"], row["task"]) for row in read(given.results)}
    for method, seed, task in itertools.product(given.methods, range(given.seeds), TASKS):
        if (method, seed, task) not in done:
            with threadpool_limits(1):
                values = METHODS[method](TASKS[task], seed, given.trials)
            values = [value and round(value, 6) for value in values]
            with given.results.open("a") as file:
                row = {"task": task, "method": method, "seed": seed, "values": values}
                print(json.dumps(row), file=file)
    if {row["method"] for row in read(given.results)} == METHODS.keys():
        print("\n".join(table(read(given.results))))


if __name__ == "__main__":
    main()
