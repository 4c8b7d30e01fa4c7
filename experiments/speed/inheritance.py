"""A child's accuracy after some training steps, by how its weights start.

python experiments/speed/inheritance.py fashion-mnist

Each length has a whole schedule of its own. Nothing is timed. Results are kept under
runs/inheritance, so the benchmark continues after an interruption.
"""

import argparse
import itertools
import json
import statistics
from pathlib import Path

import numpy as np
import sizes
import torch

from evolve.core.job import Placement
from evolve.strategies.variation import mutate
from evolve_trainers.bench import Bench
from evolve_trainers.schedule import Schedule
from evolve_trainers.weights import inherit

STEPS = {"cpu": (0, 30, 100, 300), "accelerator": (0, 300, 1000, 3000)}
"""Parents train for the last."""
STARTS = ("slices", "by name and shape", "scratch")


def train(bench, model, genome, steps, start):
    engine = bench.engine(model, genome)
    schedule = Schedule.of(engine.recipe, steps, start)
    engine.begin_epoch(0)
    updates = itertools.chain.from_iterable(map(engine.updates, itertools.count()))
    for step, update in zip(range(steps), updates, strict=False):
        engine.step(update, schedule.lr(step), step)
    return engine


def child_accuracy(bench, parent, donor, genome, start, steps):
    model = bench.network(genome, seed=1)
    if start == "slices":
        inherit(model, donor, bench.space.transfer(parent, genome))
    elif start != "scratch":
        shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        model.load_state_dict({n: t for n, t in donor.items() if shapes.get(n) == t.shape}, False)
    engine = train(bench, model, genome, steps, None if start == "scratch" else "inherit")
    return engine.validate()["valid_acc"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes.add_arguments(parser)
    parser.add_argument("--families", type=int, default=6)
    arguments = parser.parse_args()
    plan, lengths = sizes.plan_of(sizes.settings_of(arguments)), STEPS[arguments.size]
    bench = Bench(plan.workload, Placement(plan.settings.stream, torch.get_num_threads()))
    file = Path(f"runs/inheritance/{arguments.size}.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    families = json.loads(file.read_text()) if file.exists() else []
    for parent in sizes.random_genomes(plan, arguments.families)[len(families) :]:
        engine = train(bench, bench.network(parent, seed=0), parent, lengths[-1], None)
        child = mutate(plan.problem, parent, np.random.default_rng(len(families)), mean=3)
        family = {"parent": engine.validate()["valid_acc"]}
        for start, steps in itertools.product(STARTS, lengths):
            if steps < lengths[-1] or start == "scratch":
                accuracy = child_accuracy(bench, parent, engine.weights(), child, start, steps)
                family[f"{start} {steps}"] = accuracy
        families.append(family)
        file.write_text(json.dumps(families, indent=1))

    def mean(key):
        return f"{statistics.fmean(f[key] for f in families):.1f}" if key in families[0] else ""

    print(f"Parents: {mean('parent')}%\n| Steps | {' | '.join(map(str, lengths))} |")
    for start in STARTS:
        print(f"| {start} | {' | '.join(mean(f'{start} {steps}') for steps in lengths)} |")


if __name__ == "__main__":
    main()
