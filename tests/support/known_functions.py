"""Sweeps of functions whose most important parameter is known, under `bayes` with Hyperband."""

import math
import random

import evolve

EPOCHS = 9
PARAMETERS = {
    "batch_size": {"values": [16, 32, 64, 128, 256]},
    "dropout": {"min": 0.0, "max": 0.5},
    "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-1},
    "optimizer": {"values": ["sgd", "adam", "lion"]},
    "weight_decay": {"distribution": "log_uniform_values", "min": 1e-6, "max": 1e-2},
}


def bowl(config):
    """`lr` moves the loss by 1.9, `dropout` by 0.2, and the others not at all."""
    return 0.3 + 1.9 * (math.log10(config["lr"]) + 3) ** 2 / 4 + 0.4 * config["dropout"]


def cliff(config):
    """Training blows up above a rate of 0.02, to losses of up to a million."""
    return bowl(config) + (10 ** (60 * config["lr"]) if config["lr"] > 0.02 else 0)


def choice(config):
    """`optimizer` moves the loss by 1, and `lr` by 0.4."""
    penalty = {"sgd": 1.0, "adam": 0.0, "lion": 0.5}[config["optimizer"]]
    return 0.3 + penalty + 0.1 * (math.log10(config["lr"]) + 3) ** 2


def slope(config):
    """`dropout` moves the loss by 1, and `weight_decay` and `batch_size` by 0.4 each."""
    decay, batch = math.log10(config["weight_decay"]) + 6, math.log2(config["batch_size"]) - 4
    return 0.3 + 2 * config["dropout"] + 0.1 * decay + 0.1 * batch


def pair(config):
    """`lr` moves the loss by about 2, and its best value depends on `batch_size`."""
    best = -3 + 0.2 * (math.log2(config["batch_size"]) - 6)
    return 0.3 + 0.4 * (math.log10(config["lr"]) - best) ** 2


def noise(config):
    """No parameter matters."""
    return 1.0


FIRST = {bowl: "lr", cliff: "lr", choice: "optimizer", slope: "dropout", pair: "lr", noise: None}


def sweep(function, seed, trials, out):
    """Each trial's loss falls towards the function's value, with noise of 0.03 on each report."""
    rng = random.Random(seed)

    def train(config, trial):
        for epoch in range(1, EPOCHS + 1):
            trial.report(loss=function(config) + 1 / epoch + rng.gauss(0, 0.03))

    return evolve.sweep(
        train,
        parameters=PARAMETERS,
        metric={"name": "loss", "goal": "minimize"},
        method="bayes",
        early_terminate={"type": "hyperband", "min_iter": 1},
        trials=trials,
        seed=seed,
        executor="inline",
        quiet=True,
        out=str(out),
    )
