"""Validation accuracy of a lineage of four trials against one schedule of the same steps.

python experiments/no_search/lineage.py fashion-mnist cifar10_small.npz
"""

import argparse
import statistics
from contextlib import closing

from evolve.core import Budget
from evolve.core.job import Placement
from evolve.settings.overrides import Overrides
from evolve.workflows.start import make_plan
from evolve_trainers.factory import TrainingFactory

EXAMPLES = 64_000
SEEDS = (101, 102, 103)


def accuracy(factory, genome, seed, trials):
    """All but the last trial are probes, which hold their rate for a while."""
    model, epochs = factory.network(genome, seed), EXAMPLES / factory.space.data.train_size / trials
    for number in range(trials):
        budget = Budget(epochs, hold=0.5 * (number < trials - 1))
        start = {"mode": "inherit" if number else None, "budget": budget}
        with closing(
            factory.start(model, factory.recipe(genome), seed + 1000 * number, **start)
        ) as training:
            while not training.finished:
                training.step()
            score = training.evaluate()["valid_acc"]
    return score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    for dataset in parser.parse_args().datasets:
        plan = make_plan(Overrides().add({"dataset": dataset, "time": 96, "stream": "cpu"}))
        factory = TrainingFactory(plan.workload, Placement())
        genome = plan.workload.space.ladders()[0][4]
        for trials in (1, 4):
            scores = [accuracy(factory, genome, seed, trials) for seed in SEEDS]
            each = ", ".join(f"{score:.1f}" for score in scores)
            print(
                f"{dataset}, {trials} trial(s): {statistics.fmean(scores):.1f} ({each})", flush=True
            )


if __name__ == "__main__":
    main()
