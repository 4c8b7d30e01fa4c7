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

SHORT_RECIPE: dict[str, Any] = {
    "train.optimizer": "muon",
    "train.lr": 0.2,
    "train.weight_decay": 2e-3,
    "train.crop": "half",
    "train.flip": "auto",
    "train.schedule": "linear",
    "train.warmup": 0.03,
    "train.child_warmup": 0.03,
    "train.label_smoothing": 0.1,
    "train.grad_clip": 0,
    "train.precision": "fastest",
}
"""For a search with a deadline."""
FINALS_DISTILL = 0.4
"""Its `train.distill`, for new networks on images."""
_WIDTHS = [2, 4, 6, 8, 12, 16, 24, 32, 48, 64]
SIZE_GENES: dict[str, dict[str, list[int]]] = {
    "micro": {"network.init_channels": _WIDTHS, "network.layers": [2, 3, 5, 8, 11, 14]},
    "macro": {"network.init_channels": _WIDTHS},
    "stages": {},
}
"""What such a search evolves beside each space's own genes, unless the user fixes it."""

PROBING_RATES = (3e-5, 2e-4)
"""Without batch norms, and with."""
PROBING_RECIPE: dict[str, Any] = {
    "train.fit_head": True,
    "train.freeze_norms": True,
    "train.schedule": "linear",
    "train.crop": "half",
    "train.flip": "auto",
    "train.precision": "fastest",
    "genes.train.lr": list(PROBING_RATES),
    "train.head_lr_scale": 1.0,
}
"""For pretrained models with a deadline."""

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
