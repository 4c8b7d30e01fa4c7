"""Every preset, and the table that chooses one when the user names none."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Preset:
    """A named set of defaults. Settings are written by their dotted names."""

    purpose: str
    values: Mapping[str, Any]
    """What a search starts from. `genes.NAME: None` removes a gene that the space would search."""
    retraining: Mapping[str, Any] = field(default_factory=dict)
    """What `evolve retrain` changes in the search's recipe, unless the space fine-tunes."""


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
"""The recipe that trains a new network best in a short time."""
PROBING_RATES = (3e-5, 2e-4)
"""The rates for fine-tuning after a probe: for a model without batch norms, and for one with."""
TEXT_RATES = (5e-5, 2e-4)
"""The same for text: for a model as wide as BERT, and for a narrow one such as MiniLM."""
PROBING_RECIPE: dict[str, Any] = {
    "train.fit_head": True,
    "train.freeze_norms": True,
    "train.frozen": 0.4,  # steps take a quarter less time, and MobileNets end more accurate
    "train.cache_frozen": False,  # filling the cache could take all of a trial's time
    "train.schedule": "linear",
    "train.crop": "half",
    "train.flip": "auto",
    "train.precision": "fastest",
    "train.head_lr_scale": 1.0,
}
"""The recipe that fine-tunes a pretrained model best in a short time."""

_STANDARD = {"trials": 200, "train.epochs": 8, "train.lr": 0.05}
_LONG_RECIPE = {"train.epochs": 100, "train.warmup": 0.02, "train.label_smoothing": 0.1}
_TIMED = {
    "strategy": "timed",
    "train.epochs": 8,
    **SHORT_RECIPE,
    "data.valid_share": "auto",
    "deadline.adapts": ["batch_size", "lr", "crop", "cutout", "distill"],
}
# Cell networks are slow for their size, so smaller batches give them enough steps.
_CELLS = {
    "train.batch_size": 64,
    "genes.network.init_channels": [2, 4, 6, 8, 12, 16, 24, 32, 48, 64],
}
_CUT_MODELS = {"space": "pretrained", "pretrained.min_depth": 0.3, "tie_margin": 1.0}
_SCREENING = {
    **_CUT_MODELS,
    **PROBING_RECIPE,
    "strategy": "screening",
    "data.min_valid": 300,
    "genes.train.lr": list(PROBING_RATES),
    **{f"genes.train.{name}": None for name in ("weight_decay", "frozen", "label_smoothing")},
}
_IMAGES_ONLY = (
    "train.freeze_norms",
    "train.frozen",
    "train.cache_frozen",
    "train.crop",
    "train.flip",
)
_SCREENING_TEXT = {
    **{name: value for name, value in _SCREENING.items() if name not in _IMAGES_ONLY},
    "space": "text",
    "pretrained.min_depth": 0.05,
    "pretrained.lengths": [16, 24, 32, 48, 64, 128, 256],
    "data.valid_share": "auto",
    "genes.train.lr": list(TEXT_RATES),
}
_BY_LATENCY = {"objectives": ["valid_acc", "latency_ms"]}
_UNDER_A_LIMIT = {**_BY_LATENCY, "tie_margin": 0.0}

PRESETS = {
    "quick": Preset(
        "A minute or two of a laptop's CPU on the digits.",
        {
            "trials": 24,
            "evolution.population": 8,
            "network.init_channels": 8,
            "network.layers": 3,
            "train.epochs": 3,
            "train.batch_size": 64,
            "train.lr": 0.05,
        },
        {"train.epochs": 15},
    ),
    "standard": Preset(
        "Many short trials, whose training adds up along each lineage.", _STANDARD, _LONG_RECIPE
    ),
    "nsganet": Preset(
        "The micro search of Lu et al. (2019), in steady state.",
        {
            "dataset": "cifar10",
            "strategy": "nsga2",
            "trials": 620,
            "weight_init": "kaiming",
            "evolution.population": 40,
            "evolution.crossover": 0.9,
            "train.epochs": 20,
            "train.lr": 0.025,
            "train.decay_norms": True,
        },
        {
            "network.auxiliary": True,
            "train.epochs": 600,
            "train.batch_size": 96,
            "train.cutout": 16,
            "train.drop_path": 0.2,
        },
    ),
    "timed": Preset(
        "The best new networks that a given time allows.",
        {"space": "stages", **_TIMED},
        _LONG_RECIPE,
    ),
    "timed-micro": Preset(
        "Like `timed`, for cell networks whose width and depth are genes.",
        {"space": "micro", **_TIMED, **_CELLS, "genes.network.layers": [2, 3, 5, 8, 11, 14]},
        _LONG_RECIPE,
    ),
    "timed-macro": Preset(
        "Like `timed`, for macro networks whose width is a gene.",
        {"space": "macro", **_TIMED, **_CELLS},
        _LONG_RECIPE,
    ),
    "fine-tuning": Preset(
        "Pretrained models, which may be cut short and start from a fitted head.",
        {**_CUT_MODELS, "train.fit_head": True},
    ),
    "screening": Preset("The best pretrained models that a given time allows.", _SCREENING),
    "screening-latency": Preset(
        "Like `screening`, with latency as the cost.", _SCREENING | _BY_LATENCY
    ),
    "screening-limit": Preset(
        "Like `screening-latency`, where the best is the most accurate within the limit.",
        _SCREENING | _UNDER_A_LIMIT,
    ),
    "screening-text": Preset(
        "Like `screening`, for text models whose length and depth are genes.", _SCREENING_TEXT
    ),
    "screening-text-latency": Preset(
        "Like `screening-text`, with latency as the cost.", _SCREENING_TEXT | _BY_LATENCY
    ),
    "screening-text-limit": Preset(
        "Like `screening-limit`, for text.", _SCREENING_TEXT | _UNDER_A_LIMIT
    ),
}

SWEEP = {"trials": None, "early_stopping.enabled": False}
"""As in W&B, only a sweep's own file or flags limit it or stop its trials. It has no genes."""


@dataclass(frozen=True)
class Choice:
    """A row of the table. It matches a search that meets all of its conditions.

    The facts of a search are `time`, `epochs`, `dataset`, `parallel`, `latency` and `latency limit`
    where the user has given such a setting, and `images` and `accelerator` where the space and the
    machine have them.
    """

    preset: str
    spaces: Collection[str | None] = ()
    """The values of `--space` that match, with None for none given. If empty, all do."""
    strategies: Collection[str | None] = ()
    """The same for `--strategy`."""
    given: Collection[str] = ()
    """The facts that must hold."""
    without: Collection[str] = ()
    """The facts that must not hold."""

    def matches(self, space: object, strategy: object, facts: Collection[str]) -> bool:
        return (
            (not self.spaces or space in self.spaces)
            and (not self.strategies or strategy in self.strategies)
            and all(fact in facts for fact in self.given)
            and not any(fact in facts for fact in self.without)
        )


CHOICES = (
    Choice("timed-micro", ["micro"], [None, "timed"], ["time"], ["epochs"]),
    Choice("timed-macro", ["macro"], [None, "timed"], ["time"], ["epochs"]),
    Choice("timed", [None, "stages"], [None, "timed"], ["time"], ["epochs"]),
    *(
        Choice(preset, [space], [None, "screening"], ["time", *facts], ["epochs", "parallel"])
        for preset, space, *facts in (
            ("screening-limit", "pretrained", "latency limit"),
            ("screening-latency", "pretrained", "latency"),
            ("screening", "pretrained"),
            ("screening-text-limit", "text", "latency limit"),
            ("screening-text-latency", "text", "latency"),
            ("screening-text", "text"),
        )
    ),
    Choice("fine-tuning", ["pretrained"], [None], without=["parallel"]),
    Choice("quick", given=["images"], without=["dataset", "accelerator"]),
    Choice("standard"),
)
"""The first row that matches chooses the preset. A sweep takes one of the last two."""
