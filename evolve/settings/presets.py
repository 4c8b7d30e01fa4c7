"""Named starting points, which a config file and then flags override."""

from __future__ import annotations

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    # A minute or two of a laptop's CPU on the digits.
    "quick": {
        "trials": 24,
        "evolution.population": 8,
        "network.init_channels": 8,
        "network.layers": 3,
        "train.epochs": 3,
        "train.batch_size": 64,
        "train.lr": 0.05,
    },
    # Short trials, whose training adds up along each lineage.
    "standard": {
        "trials": 200,
        "train.epochs": 8,
        "train.lr": 0.05,
    },
    # The micro search of Lu et al. (2019), in steady state.
    "nsganet": {
        "dataset": "cifar10",
        "strategy": "nsga2",
        "trials": 620,
        "weight_init": "kaiming",
        "evolution.population": 40,
        "evolution.crossover": 0.9,
        "early_stopping.enabled": False,
        "train.epochs": 20,
        "train.lr": 0.025,
        "train.decay_norms": True,
    },
}

FINAL_RECIPES: dict[str, dict[str, Any]] = {
    "quick": {"train.epochs": 15},
    "standard": {"train.epochs": 100, "train.warmup": 0.02, "train.label_smoothing": 0.1},
    "nsganet": {
        "network.auxiliary": True,
        "train.epochs": 600,
        "train.batch_size": 96,
        "train.cutout": 16,
        "train.drop_path": 0.2,
    },
}
"""What `evolve retrain` changes in each preset's recipe, unless the space fine-tunes."""
