"""How often a plain `bayes` sweep stalls, on a noisy function with idle and integer parameters.

python experiments/search_quality/stalls.py --seeds 201 241 --trials 60

A sweep has stalled if the true value of its best trial is worse than random search's median.
"""

import argparse
import statistics

import numpy as np
from tasks import hartmann6

from evolve.core import Numeric, Space, Trial
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.settings import Settings
from evolve.settings.components import strategy_class
from evolve.strategies.base import proposal_rng

NOISE, STEPS = 0.1, 20
INTEGERS = (1, 4, 7, 10)


class NoisyHartmann(Space):
    """The first six of twelve parameters matter. Two of those, and two idle ones, are integers."""

    objectives = ("loss",)
    genes = tuple(
        Numeric(f"x{n}", 0, STEPS, integer=True) if n in INTEGERS else Numeric(f"x{n}", 0.0, 1.0)
        for n in range(12)
    )


def true_value(genome):
    return hartmann6(
        np.array([genome[f"x{n}"] / (STEPS if n in INTEGERS else 1) for n in range(6)])
    )


def sweep(name, seed, trials):
    """Give the genome of the trial that scored best."""
    problem = Problem(NoisyHartmann(Settings(seed=seed)))
    strategy, history = strategy_class(name)(problem), History(problem.objectives)
    noise = np.random.default_rng([seed, 2**20]).normal(0, NOISE, trials)
    for number in range(trials):
        genome = strategy.propose(history, proposal_rng(seed, number)).genome
        metrics = {"loss": true_value(genome) + noise[number]}
        history.put(Trial(number, genome, problem.key(genome), "complete", metrics, order=number))
    return history.front[0].genome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[201, 241], help="a range")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--strategies", nargs="+", default=["surrogate", "optuna:tpe"])
    given = parser.parse_args()
    random = [true_value(sweep("random", seed, given.trials)) for seed in range(200)]
    print(f"random: median {statistics.median(random):.2f}")
    for name in given.strategies:
        values = sorted(true_value(sweep(name, s, given.trials)) for s in range(*given.seeds))
        stalls = sum(value > statistics.median(random) for value in values)
        print(f"{name}: {stalls} of {len(values)} stall; median {statistics.median(values):.2f}")
        print(" ", *(f"{value:.2f}" for value in values), flush=True)


if __name__ == "__main__":
    main()
