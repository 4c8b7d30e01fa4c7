"""The networks and data that the speed benchmarks use."""

import numpy as np

from evolve.control.plan import make_plan
from evolve.settings.given import Given

SIZES = {
    "cpu": {
        "stream": "cpu",
        "init_channels": 8,
        "layers": 3,
        "batch_size": 64,
        "data.image_size": 16,
        "data.limit": 10_000,
    },
    "accelerator": {"init_channels": 16, "layers": 8, "batch_size": 128},
}


def add_arguments(parser):
    parser.add_argument("dataset", help="a name or a path, as for --dataset")
    parser.add_argument("--size", choices=SIZES, default="cpu")


def settings_of(arguments):
    return SIZES[arguments.size] | {"dataset": arguments.dataset}


def plan_of(settings):
    return make_plan(Given().add(settings))


def random_genomes(plan, count):
    """The same on every run."""
    return [plan.problem.sample(np.random.default_rng([2019, n])) for n in range(count)]
