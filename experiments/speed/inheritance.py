"""A child's accuracy after some training steps, by how its weights start.

python experiments/speed/inheritance.py fashion-mnist --plot inheritance.png

Each length has a whole schedule of its own. Nothing is timed. Repeat the command to continue after
an interruption.
"""

import argparse
import functools
import itertools
import statistics
from pathlib import Path

import joblib
import numpy as np
import sizes
import steps
import store
from front_report import markdown
from matplotlib.figure import Figure

from evolve.strategies.variation import mutate
from evolve_trainers.weights import inherit

STARTS = ("inherited", "by name and shape", "from scratch")
MUTATIONS = 4
"""On average."""


def family(settings, lengths, sharers, number, file):
    """The accuracy of a random parent, and of one child for each start and length."""
    if file.exists():
        return store.read(file)
    plan = sizes.plan_of(settings)
    factory, parent = (
        steps.open_factory(plan, sharers),
        sizes.random_genomes(plan, number + 1)[number],
    )
    child = mutate(plan.problem, parent, np.random.default_rng(number), MUTATIONS)
    training = factory.start(factory.network(parent, 0), factory.recipe(parent), seed=0)
    steps.train_for(training, lengths[-1])
    donor, scores = training.engine.weights(), {"parent": training.evaluate()["valid_acc"]}
    for start, length in itertools.product(STARTS, lengths):
        if length == lengths[-1] and start != "from scratch":
            continue
        model = factory.network(child, 1)
        if start == "inherited":
            inherit(model, donor, factory.space.transfer(parent, child))
        elif start == "by name and shape":
            shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
            fitting = {name: t for name, t in donor.items() if shapes.get(name) == t.shape}
            model.load_state_dict(fitting, strict=False)
        mode = None if start == "from scratch" else "inherit"
        training = steps.train_for(
            factory.start(model, factory.recipe(child), seed=1), length, mode
        )
        scores[f"{start} {length}"] = training.evaluate()["valid_acc"]
    return store.write(file, scores)


def plot(means, lengths, path):
    figure = Figure((6, 3.8), layout="constrained")
    axes = figure.add_subplot(xlabel="the child's training steps", ylabel="validation accuracy, %")
    for start in STARTS:
        known = [length for length in lengths if f"{start} {length}" in means]
        axes.plot(known, [means[f"{start} {length}"] for length in known], "o-", label=start)
    axes.axhline(means["parent"], color="grey", ls=":", label="the parent")
    axes.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes.add_arguments(parser)
    parser.add_argument("--families", type=int, default=6)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    lengths, home = sizes.SIZES[arguments.size].steps, sizes.home_of("inheritance", arguments)
    workers = joblib.cpu_count() if arguments.size == "cpu" else 1
    job = joblib.delayed(functools.partial(family, sizes.settings_of(arguments), lengths, workers))
    families = joblib.Parallel(workers)(
        job(number, home / f"{number}.json") for number in range(arguments.families)
    )
    means = {key: statistics.fmean(scores[key] for scores in families) for key in families[0]}
    cells = {key: f"{mean:.1f}" for key, mean in means.items()}
    rows = [[start, *(cells.get(f"{start} {n}", "") for n in lengths)] for start in STARTS]
    print(markdown(["Steps", *map(str, lengths)], rows), f"\n\nParents: {cells['parent']}")
    if arguments.plot:
        plot(means, lengths, arguments.plot)


if __name__ == "__main__":
    main()
