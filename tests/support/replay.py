"""Small spaces, and a loop that drives a strategy over them without a controller."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import moocore
import numpy as np

from evolve.core import Blob, Categorical, Gene, Genome, Numeric, Ordered, Space, Trial, When
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.settings import Settings
from evolve.strategies.base import Strategy, proposal_rng
from evolve_spaces.table import TableSpace

Evaluate = Callable[[Genome], Mapping[str, float] | str]
"""Gives a genome's metrics, or the state `failed` or `pruned`."""

WIDTH = Ordered("width", [8, 16, 32, 64])
OP = Categorical("op", ["conv", "pool", "skip"])
MIXED = (
    WIDTH,
    OP,
    Ordered("kernel", [3, 5, 7], when=When("op", ["conv"])),
    Numeric("lr", 1e-4, 1.0, log=True),
    Numeric("depth", 1, 9, integer=True),
    Categorical("head", [[64], [64, 64], {"norm": True}, None, True, 1]),
)


class ToySpace(Space):
    """Any genes. Its cost is 1,000 FLOPs per unit of width."""

    objectives = ("loss", "flops")

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return {"flops": 1000.0 * genome.get("width", 1)}


def toy_problem(*genes: Gene, space: type[Space] = ToySpace, **settings: Any) -> Problem:
    """A problem over these genes, with a population small enough to breed soon."""
    toy = space(Settings(**{"evolution": {"population": 6}, **settings}))
    toy.genes = genes
    return Problem(toy)


def toy_loss(genome: Genome) -> dict[str, float]:
    """Lowest for a wide convolution at a learning rate of 0.01."""
    tuning = abs(math.log10(genome.get("lr", 0.01)) + 2)
    return {"loss": 8 / genome.get("width", 8) + (genome.get("op") != "conv") + tuning}


def write_table(path: Path) -> Path:
    """A benchmark of 4,096 networks of six layers, in which each layer likes a different op."""
    flops = {"a": 1, "b": 2, "c": 4, "d": 8}
    gains = np.random.default_rng(0).uniform(0, 1, (6, 4)) + np.linspace(0, 1, 4)
    lines = [",".join([*(f"x_layer{layer}" for layer in range(6)), "valid_acc", "flops"])]
    for ops in itertools.product(range(4), repeat=6):
        names = ["abcd"[op] for op in ops]
        accuracy = 95 - 60 * math.exp(-gains[range(6), ops].sum() / 4)
        lines.append(",".join([*names, f"{accuracy:.4f}", str(sum(map(flops.get, names)))]))
    path.write_text("\n".join(lines))
    return path


def table_problem(path: Path, **settings: Any) -> Problem:
    return Problem(TableSpace(Settings(space=f"table:{path}", **settings)))


def table_regret(space: TableSpace, history: History) -> float:
    """The share of the true front's hypervolume that the history misses."""

    def points(rows: list[Mapping[str, float]]) -> np.ndarray:
        return np.array([(-row["valid_acc"], math.log10(row["flops"])) for row in rows])

    truth = points([space.row(genome) for genome in space.genomes()])
    front = truth[moocore.is_nondominated(truth)]
    found = points([trial.metrics for trial in history.complete])
    reference = front.max(axis=0) + 0.1 * np.ptp(front, axis=0)
    return 1 - moocore.hypervolume(found, ref=reference) / moocore.hypervolume(front, ref=reference)


def drive(
    strategy: Strategy,
    evaluate: Evaluate,
    trials: int,
    *,
    workers: int = 1,
    seed: int = 0,
    history: History | None = None,
    watch: Callable[[History], None] = lambda history: None,
) -> History:
    """Search until there are `trials` or none is left. Trials in flight finish out of order.

    `watch` sees the history before each proposal.
    """
    problem = strategy.problem
    history = History(problem.objectives) if history is None else history
    while True:
        proposal = None
        if len(history) < trials and len(history.pending) < workers:
            watch(history)
            proposal = strategy.propose(history, proposal_rng(seed, len(history)))
        if proposal is not None:
            genome = proposal.genome
            known = {"parents": proposal.parents, "notes": proposal.notes}
            known["generation"] = max(
                (history.trials[p].generation + 1 for p in proposal.parents), default=0
            )
            cost = problem.cost(genome)
            history.put(Trial(len(history), genome, problem.key(genome), metrics=cost, **known))
        elif history.pending:
            trial = min(history.pending.values(), key=lambda trial: trial.id + trial.id * 7 % 5)
            result = evaluate(trial.genome)
            state, metrics = (result, {}) if isinstance(result, str) else ("complete", result)
            metrics = {**trial.metrics, **metrics}
            blobs = {"weights": Blob(str(trial.id), "", 0)} if state == "complete" else {}
            ending = {"state": state, "metrics": metrics, "blobs": blobs}
            history.put(replace(trial, **ending, order=len(history.finished)))
        else:
            return history
