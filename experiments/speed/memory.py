"""A worker's memory with one trial and with two, on 1 GB of images.

python experiments/speed/memory.py

The network is a single linear layer, so that a copy of the data could not hide behind it.
"""

import tempfile
from dataclasses import replace

import numpy as np
import psutil
from torch import nn

import evolve
from evolve.core import Ordered
from evolve_spaces.module import ModuleSpace
from evolve_trainers.trainer import NetworkTrainer

IMAGES = 82_000


class Linear(ModuleSpace):
    genes = (Ordered("pool", [8, 16]),)

    def build(self, genome):
        side = self.data.height // genome["pool"]
        return nn.Sequential(nn.AvgPool2d(genome["pool"]), nn.Flatten(), nn.Linear(3 * side**2, 10))


class Weighed(NetworkTrainer):
    """Weighs the process at the end of each epoch, while every trial is alive."""

    def train(self, job, context):
        report, seen = context.report, []

        def weigh(metrics):
            memory = psutil.Process().memory_info()
            seen.append({"resident": memory.rss, "private": memory.rss - memory.shared})
            return report(metrics)

        context.report = weigh
        outcome = super().train(job, context)
        return replace(outcome, details=outcome.details | seen[0])


def main():
    with tempfile.TemporaryDirectory() as folder:
        images = np.random.default_rng(0).integers(0, 256, (IMAGES, 64, 64, 3), np.uint8)
        np.savez(f"{folder}/images.npz", x_train=images, y_train=np.arange(IMAGES) % 10)
        print(f"{images.nbytes / 1e6:,.0f} MB of images")
        del images
        settings = {"space": Linear, "trainer": Weighed, "dataset": f"{folder}/images.npz"}
        settings |= {"stream": "cpu", "workers": 1, "epochs": 2, "strategy": "random"}
        for count in (1, 2):
            more = {"trials": count, "trials_per_device": count, "out": f"{folder}/{count}"}
            found = evolve.search(settings | more, quiet=True).trials[0].details
            print(
                f"{found.get('trials_at_once', 1)} trial(s): {found['resident'] / 1e6:,.0f} MB "
                f"resident, {found['private'] / 1e6:,.0f} MB of it private"
            )


if __name__ == "__main__":
    main()
