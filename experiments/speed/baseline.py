"""NSGA-Net's method: generational NSGA-II, with every child trained from scratch in turn."""

import time

import numpy as np
import plain
import psutil
import safetensors.torch
import sizes
import store

from evolve.core.objectives import best_first
from evolve.strategies.variation import crossover, mutate


def ranked(trials):
    """By Pareto rank, and then by crowding."""
    points = np.array([[-trial["valid_acc"], trial["flops"]] for trial in trials], dtype=float)
    return [trials[row] for row in best_first(points)]


def parents(trials, size):
    """The survivors of the last whole generation. Each has half as many children as parents."""
    population, brood = ranked(trials[:size]), size // 2
    for start in range(size, len(trials) - brood + 1, brood):
        population = ranked(population + trials[start : start + brood])[:size]
    return population


def propose(problem, trials, rng):
    """A genome that has not been tried: random at first, and then bred by binary tournaments."""
    evolution, seen = problem.settings.evolution, {trial["key"] for trial in trials}
    while True:
        if len(trials) < evolution.population:
            genome = problem.sample(rng)
        else:
            population = parents(trials, evolution.population)
            winners = rng.integers(len(population), size=(2, 2)).min(axis=1)
            genome, mate = (population[place]["genome"] for place in winners)
            if rng.random() < evolution.crossover:
                genome = crossover(problem, genome, mate, rng)
            genome = mutate(problem, genome, rng, evolution.mutations)
        if problem.key(genome) not in seen:
            return genome


def search(settings, home):
    """Start trials until the settings' time is up, counting from the start of this process.

    After an interruption the clock goes on from the last finished trial.
    """
    plan, trials = sizes.plan_of(settings), store.read(home / "trials.json", [])
    problem, seed, trainer = plan.problem, plan.settings.seed, plain.Trainer(plan.workload)
    began = time.time() - trials[-1]["at"] if trials else psutil.Process().create_time()
    home.mkdir(parents=True, exist_ok=True)
    while not trials or trials[-1]["at"] < plan.settings.time:
        rng = np.random.default_rng([seed, len(trials)])
        genome = propose(problem, trials, rng)
        model = trainer.network(genome, int(rng.integers(1 << 31)))
        accuracy = trainer.train(model)
        weights = home / f"{len(trials)}.safetensors"
        safetensors.torch.save_file(model.state_dict(), weights)
        trials.append(
            {
                "genome": genome,
                "key": problem.key(genome),
                "flops": problem.cost(genome)["flops"],
                "valid_acc": accuracy,
                "weights": str(weights),
                "at": round(time.time() - began, 2),
            }
        )
        store.write(home / "trials.json", trials)


if __name__ == "__main__":
    search(*sizes.given())
