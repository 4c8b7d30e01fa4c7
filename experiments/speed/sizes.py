"""The networks, data and budgets of the speed benchmarks."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan


@dataclass(frozen=True)
class Size:
    shared: dict
    """The data, and the networks and recipe of the sides that do not choose their own."""
    baseline: dict
    """Over the `nsganet` preset."""
    fixed: dict
    """Over the `standard` preset, for a search with fixed epochs."""
    minutes: float
    """The baseline's time."""
    retrain_epochs: int
    test_images: int | None
    """How many of the test split to score on, from its start."""
    steps: tuple[int, ...]
    """For the inheritance benchmark. Parents train for the last."""
    flops: tuple[float, float]
    """What counts as 0 and 1 in a hypervolume: about the cheapest network and the dearest drawn."""
    errors: dict[str, tuple[float, float]]
    """The same for the error in percent, by a word of the data set's name."""


SIZES = {
    "cpu": Size(
        shared={
            "stream": "cpu",
            "init_channels": 8,
            "layers": 3,
            "batch_size": 64,
            "data.image_size": 16,
            "data.limit": 5000,
            "train.lr": 0.1,  # from scratch, the best of 0.05, 0.1, 0.2 and 0.4 on both data sets
        },
        baseline={"epochs": 2, "evolution.population": 8},
        fixed={"epochs": 2, "evolution.population": 8},
        minutes=8,
        retrain_epochs=3,
        test_images=4000,
        steps=(0, 30, 100, 300),
        flops=(0.3e6, 5e6),
        errors={"fashion": (10, 35), "cifar": (45, 75)},
    ),
    "accelerator": Size(
        shared={"init_channels": 16, "layers": 8, "batch_size": 128},
        baseline={"evolution.population": 20},
        fixed={"preset": "standard"},
        minutes=720,
        retrain_epochs=40,
        test_images=None,
        steps=(0, 300, 1000, 3000),
        flops=(5e6, 100e6),
        errors={"fashion": (4, 12), "cifar": (5, 30)},
    ),
}


def add_arguments(parser):
    parser.add_argument("dataset", help="a name or a path, as for --dataset")
    parser.add_argument("--size", choices=SIZES, default="cpu")


def settings_of(arguments):
    return SIZES[arguments.size].shared | {"dataset": arguments.dataset}


def home_of(benchmark, arguments):
    """Where a benchmark keeps what it needs to continue."""
    return Path("runs", benchmark, arguments.size, Path(arguments.dataset).stem)


def plan_of(settings):
    return make_plan(Overrides().add(settings))


def random_genomes(plan, count, seed=2019):
    return [plan.problem.sample(np.random.default_rng([seed, n])) for n in range(count)]


def command(script, settings, home):
    """Runs a script of this folder in a process of its own, which reads them with `given`."""
    return [sys.executable, str(Path(__file__).with_name(script)), json.dumps(settings), str(home)]


def given():
    return json.loads(sys.argv[1]), Path(sys.argv[2])
