"""The searches that ours is measured against. Each returns the genomes it tried, in order."""

from __future__ import annotations

from functools import partial

import moocore
import numpy as np
import optuna
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import ElementwiseProblem
from pymoo.operators.crossover.sbx import SBX
from pymoo.operators.mutation.pm import PM
from pymoo.operators.repair.rounding import RoundingRepair
from pymoo.operators.sampling.rnd import IntegerRandomSampling
from pymoo.optimize import minimize
from tasks import Task

from evolve.core import Gene, Genome

optuna.logging.set_verbosity(optuna.logging.ERROR)


def _draw(task: Task, rng: np.random.Generator) -> Genome:
    return {gene.name: gene.from_unit(rng.random()) for gene in task.genes}


def random_search(task: Task, trials: int, seed: int) -> list[Genome]:
    rng = np.random.default_rng(seed)
    return [_draw(task, rng) for _ in range(trials)]


def local_search(task: Task, trials: int, seed: int) -> list[Genome]:
    """After 10 random genomes, a random unseen one-gene neighbour of a random front member."""
    rng = np.random.default_rng(seed)
    tried = [_draw(task, rng) for _ in range(10)]
    points = [task.losses(genome) for genome in tried]
    while len(tried) < trials:
        seen = {tuple(genome.values()) for genome in tried}
        # Deeper ranks serve only once the front has no unseen neighbour left.
        for member in np.lexsort((rng.random(len(tried)), moocore.pareto_rank(points))):
            around = [{**tried[member], g.name: v} for g in task.genes for v in g.levels]
            if unseen := [genome for genome in around if tuple(genome.values()) not in seen]:
                break
        tried.append(unseen[rng.integers(len(unseen))] if unseen else _draw(task, rng))
        points.append(task.losses(tried[-1]))
    return tried


def pymoo_nsga2(task: Task, trials: int, seed: int) -> list[Genome]:
    """A population of 20, with the operators that pymoo offers for integers, and no duplicates."""
    tried: list[Genome] = []

    class Lookup(ElementwiseProblem):
        def _evaluate(self, x, out, *args, **kwargs):
            tried.append({g.name: g.levels[int(i)] for g, i in zip(task.genes, x, strict=True)})
            out["F"] = task.losses(tried[-1])

    highest = np.array([len(gene.levels) - 1 for gene in task.genes])
    algorithm = NSGA2(
        pop_size=20,
        sampling=IntegerRandomSampling(),
        crossover=SBX(prob=1.0, eta=3.0, vtype=float, repair=RoundingRepair()),
        mutation=PM(prob=1.0, eta=3.0, vtype=float, repair=RoundingRepair()),
        eliminate_duplicates=True,
    )
    problem = Lookup(n_var=len(highest), n_obj=2, xl=0, xu=highest, vtype=int)
    minimize(problem, algorithm, ("n_eval", trials), seed=seed)
    return tried[:trials]


def _suggest(trial: optuna.Trial, gene: Gene) -> object:
    if gene.levels is None:
        return trial.suggest_float(gene.name, gene.low, gene.high)
    if gene.ordered:  # by position, so that the sampler knows which values are neighbours
        return gene.levels[trial.suggest_int(gene.name, 0, len(gene.levels) - 1)]
    return trial.suggest_categorical(gene.name, gene.levels)


def optuna_search(sampler: type, task: Task, trials: int, seed: int) -> list[Genome]:
    """One of Optuna's samplers, with its default settings."""
    tried: list[Genome] = []

    def objective(trial: optuna.Trial) -> list[float]:
        tried.append({gene.name: _suggest(trial, gene) for gene in task.genes})
        return task.losses(tried[-1])

    directions = ["minimize"] * task.objectives
    optuna.create_study(directions=directions, sampler=sampler(seed=seed)).optimize(
        objective, trials
    )
    return tried


PEERS = {
    "random": random_search,
    "local search": local_search,
    "pymoo NSGA-II": pymoo_nsga2,
    "Optuna NSGA-II": partial(optuna_search, optuna.samplers.NSGAIISampler),
    "Optuna TPE": partial(optuna_search, optuna.samplers.TPESampler),
    "Optuna GP": partial(optuna_search, optuna.samplers.GPSampler),
}
