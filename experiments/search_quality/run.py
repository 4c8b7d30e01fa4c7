"""Run our surrogate and its peers on a folder of tables and on test functions.

Runs that the results file already has are skipped. `report.py` turns the file into tables.
"""

from __future__ import annotations

import argparse
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ledger import DEFAULT, Ledger
from ours import surrogate
from peers import PEERS
from tasks import FUNCTIONS, Table, Task

OURS = {
    "evolve": surrogate,
    "evolve, no free cost": partial(surrogate, free_cost=False),
    "evolve, 8 in flight": partial(surrogate, workers=8),
    "evolve, inheriting": partial(surrogate, inherit=True),
    "evolve, inheriting, uncorrected": partial(surrogate, inherit=True, lineage=False),
}
SINGLE_OBJECTIVE = ("evolve", "random", "Optuna TPE", "Optuna GP")


def plan(folder: Path) -> Iterator[tuple[Task, str, Callable, int]]:
    """Each task with each of its methods, and the number of trials."""
    searches = {**OURS, **PEERS}
    singles = list(FUNCTIONS)
    for path in sorted(folder.glob("*.csv*")):
        table = Table(path)
        for method, search in searches.items():
            yield table, method, search, 100 if "inheriting" in method else 200
        if table.name.startswith("hpolib"):  # the tables of hyperparameters also stand for sweeps
            singles.append(Table(path, with_cost=False))
    for task in singles:
        for method in SINGLE_OBJECTIVE:
            yield task, method, searches[method], 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="a folder of benchmark tables")
    parser.add_argument("--results", type=Path, default=DEFAULT)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--gp-seeds", type=int, default=3, help="for Optuna's slow GP sampler")
    parser.add_argument("--only", default="", help="a regular expression for TASK/METHOD")
    args = parser.parse_args()
    if not any(args.tables.glob("*.csv*")):
        parser.error(f"{args.tables} holds no .csv or .csv.gz file")

    ledger, jobs = Ledger(args.results), list(plan(args.tables))
    for seed in range(max(args.seeds, args.gp_seeds)):
        for task, method, search, trials in jobs:
            name = f"{task.name}/{method}"
            wanted = seed < (args.gp_seeds if method == "Optuna GP" else args.seeds)
            if wanted and re.search(args.only, name) and seed not in ledger.runs[task.name, method]:
                began = time.process_time()
                ledger.add(task.name, method, seed, trials, task.regret(search(task, trials, seed)))
                print(f"{name}, seed {seed}: {time.process_time() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main()
