"""The host's time for each captured step, which bounds how many steps a GPU's trials can take.

python experiments/speed/host_time.py DATASET

It needs no GPU. The real training loop runs on the CPU with graphs whose replay does nothing, so
what is left is Python's work: the steps, drawing each epoch, and validation. CUDA's own calls, to
launch a graph and to record an event, are not in it.
"""

import sys
import time
from contextlib import closing
from types import SimpleNamespace

import sizes
import steps

from evolve_trainers.training.loop import fit

EPOCHS = 40


def idle_graph(function):
    function()
    return SimpleNamespace(replay=lambda seed: None)


def microseconds_per_step(factory, genome):
    training = factory.start(factory.network(genome, 0), factory.recipe(genome), seed=0)
    context = SimpleNamespace(should_stop=False, checkpoint_due=False)
    with closing(training):
        for _ in range(2):
            training.step()
        training.evaluate()
        began = time.thread_time()
        fit(training, context, lambda: None, lambda: None, lambda metrics: None)
        return 1e6 * (time.thread_time() - began) / (training.steps - 2)


def main():
    for space, name in (("stages", "resnet8"), ("micro", "nsganet")):
        recipe = {"epochs": EPOCHS, "optimizer": "muon", "flip": True}
        settings = {"dataset": sys.argv[1], "space": space, "stream": "cpu", "train": recipe}
        plan = sizes.plan_of(settings)
        factory = steps.open_factory(plan, sharers=1 << 10)
        factory.device.capture, factory.device.plans_shapes = idle_graph, True
        for batch_size in (128, 512):
            genome = plan.problem.parse(name) | {"train.batch_size": batch_size}
            print(f"{name}, batch {batch_size}: {microseconds_per_step(factory, genome):.0f} µs")


if __name__ == "__main__":
    main()
