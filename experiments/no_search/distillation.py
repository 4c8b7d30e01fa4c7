"""Whether a cheap finalist gains from the stored logits of a dearer one that has finished.

python experiments/no_search/distillation.py fashion-mnist cifar10_small.npz
"""

import argparse
import statistics

from bare import accuracy_after, factory_for

from evolve_spaces.stages.designs import Design
from evolve_trainers.probing.passes import Passes

TEACHER = Design("plain", 16, (0, 1, 1, 1), "pool", stem_stride=2)
PUPILS = (3, 5)
"""Rungs of the first ladder."""
TEACHER_EXAMPLES, PUPIL_EXAMPLES = 300_000, 150_000
SHARES = (0.0, 0.4, 0.8)
SEEDS = (0, 1, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    for dataset in parser.parse_args().datasets:
        factory, problem = factory_for(dataset)
        ladder = factory.space.ladders()[0]
        model = factory.network(TEACHER.genome(factory.space.genes), 0)
        score = accuracy_after(factory, model, TEACHER_EXAMPLES, 0, recipe={"flip": True})
        print(f"{dataset}: the teacher has {score:.1f}", flush=True)
        logits = Passes(factory, model, factory.settings.train, None).teaching()
        for genome in (ladder[rung] for rung in PUPILS):
            for share in SHARES:
                given = {"recipe": {"flip": True, "distill": share}}
                given["teacher"] = logits if share else None
                scores = [
                    accuracy_after(factory, factory.network(genome, s), PUPIL_EXAMPLES, s, **given)
                    for s in SEEDS
                ]
                each = ", ".join(f"{score:.1f}" for score in scores)
                pupil = f"{problem.cost(genome)['flops'] / 1e6:.1f} MFLOPs, distill {share}"
                print(f"  {pupil}: {statistics.fmean(scores):.1f} ({each})", flush=True)


if __name__ == "__main__":
    main()
