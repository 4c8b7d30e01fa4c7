"""Operators that launch work in one training step of a `standard` network, in its GPU form.

python experiments/speed/operators.py

It needs no GPU: the step runs on the CPU in bf16, without the rewrites that only the CPU gets.
Views and allocations launch nothing, and an operator over a list of tensors counts once.
"""

import argparse
from collections import Counter

import numpy as np
import sizes
import steps
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from evolve_trainers.devices.depthwise import DepthwiseConv

FREE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh"}


class Launches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if func.namespace == "aten" and not func.is_view and name not in FREE:
            self.counts[name] += 1
        return func(*args, **kwargs or {})


def standard_plan():
    """The count depends on neither the batch's size nor the images' content."""
    images = np.random.default_rng(0).integers(0, 256, (80, 32, 32, 3), np.uint8)
    dataset = torch.utils.data.TensorDataset(
        torch.from_numpy(images).permute(0, 3, 1, 2), torch.arange(80) % 10
    )
    recipe = {"precision": "bf16", "batch_size": 4, "flip": True}
    return sizes.plan_of(
        {"preset": "standard", "stream": "cpu", "dataset": dataset, "train": recipe}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genomes", type=int, default=6)
    arguments = parser.parse_args()
    DepthwiseConv._rewritable = lambda *_: False
    plan = standard_plan()
    factory = steps.open_factory(plan)
    for genome in sizes.random_genomes(plan, arguments.genomes):
        training = factory.start(factory.network(genome, 0), factory.recipe(genome), seed=0)
        training.step()
        with Launches() as launches:
            training.step()
        most = ", ".join(f"{count} {name}" for name, count in launches.counts.most_common(4))
        print(f"{launches.counts.total()} operators: {most}")


if __name__ == "__main__":
    main()
