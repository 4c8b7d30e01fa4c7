"""Population-based training against random search, at equal total steps.

python experiments/pbt/compare.py [--seeds 10]

In both tasks, SGD's noise makes a constant learning rate either slow or imprecise. Each method's
winner is chosen by its validation loss, and the table gives that winner's test loss.
"""

import argparse
import functools
import statistics
import tempfile

import numpy as np
from scipy.special import log_softmax
from sklearn.datasets import load_digits

import evolve

POPULATION, ROUNDS, STEPS = 8, 12, 100
PARAMETERS = {"lr": {"distribution": "log_uniform_values", "min": 1e-3, "max": 2.0}}


class Quadratic:
    """A noisy quadratic, with curvatures 1/i and gradient noise of matching variance."""

    curvature = 1 / np.arange(1, 51)

    def start(self):
        return np.ones(50)

    def step(self, weights, lr, rng):
        noise = np.sqrt(self.curvature) * rng.standard_normal(50)
        return weights - lr * (self.curvature * weights + noise)

    def losses(self, weights):
        loss = self.curvature @ weights**2 / 2
        return {
            "valid_loss": loss,
            "test_loss": loss,
        }  # it is exact, so there is nothing to overfit


class Digits:
    """Softmax regression on scikit-learn's digits, one image a step."""

    def __init__(self):
        digits = load_digits()
        order = np.random.default_rng(0).permutation(len(digits.data))
        self.images = np.c_[digits.data / 16 - 0.3, np.ones(len(order))][order]
        self.labels = digits.target[order]

    def start(self):
        return np.zeros((65, 10))

    def step(self, weights, lr, rng):
        row = rng.integers(800, len(self.labels))
        error = np.exp(log_softmax(self.images[row] @ weights))
        error[self.labels[row]] -= 1
        return weights - lr * np.outer(self.images[row], error)

    def losses(self, weights):
        each = -log_softmax(self.images[:800] @ weights, axis=1)[range(800), self.labels[:800]]
        return {"valid_loss": each[:400].mean(), "test_loss": each[400:].mean()}


def train(config, trial, *, task, steps):
    rng = np.random.default_rng(trial.own_seed)
    weights = trial.load()
    weights = task.start() if weights is None else weights
    for _ in range(steps):
        weights = task.step(weights, config["lr"], rng)
    trial.save(weights)
    return task.losses(weights)


def winner(task, strategy, trials, seed):
    """The test loss of the best of `trials` that share the budget of steps equally."""
    with tempfile.TemporaryDirectory() as folder:
        run = evolve.sweep(
            functools.partial(train, task=task, steps=POPULATION * ROUNDS * STEPS // trials),
            parameters=PARAMETERS,
            objectives="valid_loss",
            strategy=strategy,
            evolution={"population": POPULATION},
            trials=trials,
            seed=seed,
            executor="inline",
            out=folder,
            quiet=True,
        )
    return run.best.metrics["test_loss"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    print("| Task | Method | Median test loss | Seeds on which PBT is better |\n|---|---|---|---|")
    for task in (Quadratic(), Digits()):
        name = type(task).__name__
        ours = [winner(task, "pbt", POPULATION * ROUNDS, seed) for seed in seeds]
        print(f"| {name} | PBT | {statistics.median(ours):.3f} | |", flush=True)
        for trials in (4, 8, 16):
            theirs = [winner(task, "random", trials, seed) for seed in seeds]
            wins = sum(a < b for a, b in zip(ours, theirs, strict=True))
            median = statistics.median(theirs)
            print(f"| {name} | random, {trials} trials | {median:.3f} | {wins} of {len(seeds)} |")


if __name__ == "__main__":
    main()
