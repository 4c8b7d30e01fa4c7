"""Validation accuracy of a lineage of four trials against one schedule of the same steps.

python experiments/no_search/lineage.py fashion-mnist cifar10_small.npz
"""

import argparse
import statistics

from bare import accuracy_after, factory_for

EXAMPLES = 64_000
SEEDS = (101, 102, 103)


def accuracy(factory, genome, seed, trials):
    """All but the last trial are probes, which hold their rate for a while."""
    model = factory.network(genome, seed)
    for number in range(trials):
        start = {"mode": "inherit" if number else None, "hold": 0.5 * (number < trials - 1)}
        score = accuracy_after(factory, model, EXAMPLES / trials, seed + 1000 * number, **start)
    return score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    for dataset in parser.parse_args().datasets:
        factory, _ = factory_for(dataset)
        genome = factory.space.ladders()[0][5]
        for trials in (1, 4):
            scores = [accuracy(factory, genome, seed, trials) for seed in SEEDS]
            each = ", ".join(f"{score:.1f}" for score in scores)
            print(
                f"{dataset}, {trials} trial(s): {statistics.fmean(scores):.1f} ({each})", flush=True
            )


if __name__ == "__main__":
    main()
