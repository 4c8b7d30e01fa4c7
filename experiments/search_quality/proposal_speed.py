"""How long the surrogate takes to propose a micro network, cost counting included."""

from __future__ import annotations

import argparse
import statistics
import time
from dataclasses import replace

import numpy as np

from evolve.control.proposer import Proposer
from evolve.core import DataInfo, Trial
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.settings import Settings
from evolve.strategies.random import Random
from evolve.strategies.surrogate import Surrogate
from evolve_spaces.micro import MicroSpace


def finish(trial: Trial, rng: np.random.Generator) -> Trial:
    """A made-up score that grows with size and lineage. Only the time is of interest here."""
    error = 40 / trial.metrics["flops"] ** 0.1 + 3 / (1 + trial.prior_epochs) + rng.normal(0, 0.3)
    metrics = {**trial.metrics, "valid_acc": 100 - error}
    return replace(trial, state="complete", metrics=metrics, epochs=1, blobs={"weights": None})


def measure(finished: int, proposals: int) -> str:
    """Times all that the controller asks between two trials, the choice of a donor included."""
    rng = np.random.default_rng(0)
    problem = Problem(MicroSpace(Settings(), DataInfo()))
    history, filler = History(problem.objectives), Proposer(Random(problem))
    for _ in range(finished):
        trial = replace(filler.next_trial(history), prior_epochs=int(rng.integers(10)))
        history.put(finish(trial, rng))

    proposer = Proposer(Surrogate(Problem(MicroSpace(Settings(), DataInfo()))))
    wall, cpu = [], []
    for _ in range(proposals):
        began = time.perf_counter(), time.process_time()
        proposer.needed(history)
        trial = proposer.next_trial(history)
        wall.append(time.perf_counter() - began[0])
        cpu.append(time.process_time() - began[1])
        history.put(finish(trial, rng))
    cells = [f"{pick(times):.3f}" for times in (wall, cpu) for pick in (statistics.median, max)]
    return f"| {finished} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--finished", type=int, nargs="+", default=[100, 2000])
    parser.add_argument("--proposals", type=int, default=20)
    args = parser.parse_args()
    print("| Finished trials | Median s | Slowest s | Median CPU s | Slowest CPU s |")
    print("|---|---|---|---|---|")
    for finished in args.finished:
        print(measure(finished, args.proposals))


if __name__ == "__main__":
    main()
