"""No search: one of three random networks, which train side by side until the time is up."""

import math
import time

import psutil
import safetensors.torch
import sizes
import steps
import store

PLACES = {"cheapest": 0, "median": 200, "dearest": 399}
"""Among 400 random genomes, by FLOPs."""


def train(settings, home):
    """`home` is named after the place. The time counts from the start of this process."""
    plan = sizes.plan_of(settings)
    problem, seed, born = plan.problem, plan.settings.seed, psutil.Process().create_time()
    genomes = sizes.random_genomes(plan, 400, seed)
    genome = sorted(genomes, key=lambda g: problem.cost(g)["flops"])[PLACES[home.name]]
    factory = steps.open_factory(plan, sharers=len(PLACES))
    training = factory.start(factory.network(genome, seed), factory.recipe(genome), seed)

    def rates(began):
        while (done := (time.time() - began) / (born + plan.settings.time - began)) < 1:
            yield training.recipe.lr * (1 + math.cos(math.pi * done)) / 2

    steps.train_at(training, rates(time.time()))
    home.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(training.engine.weights(), home / "weights.safetensors")
    trial = {
        "genome": genome,
        "key": problem.key(genome),
        "flops": problem.cost(genome)["flops"],
        "valid_acc": training.evaluate()["valid_acc"],
        "weights": str(home / "weights.safetensors"),
        "at": plan.settings.time,
    }
    store.write(home / "trials.json", [trial])


if __name__ == "__main__":
    train(*sizes.given())
