"""What a user does in place of searching, as strategies, so that all sides share one fast loop."""

from abc import abstractmethod

import numpy as np

from evolve.core import Budget
from evolve.presets.table import SHORT_RECIPE
from evolve.strategies import Proposal, Strategy
from evolve_spaces.stages.designs import Design

RESNETS = [Design("residual", width, (1, 1, 1)) for width in (8, 16, 24)]
MOBILENETS = [
    Design("inverted", width, (1, 2, 2, 1), stem_stride=2, widen=(1.5, 2, 2, 2))
    for width in (8, 16, 24)
]
RECIPE = SHORT_RECIPE | {"train.batch_size": 64, "train.flip": True}
"""evolve's own, which beat tuned SGD, with the smaller batch that suits few steps, and flips."""


class Fixed(Strategy):
    """Trains each of its networks on one schedule, for an equal share of the time."""

    takes_openers = False
    epochs = 1000

    @abstractmethod
    def networks(self):
        """The genomes."""

    def propose(self, history, rng):
        waiting = self.networks()[len(history) :]
        if not waiting:
            return None
        rounds = -(-len(waiting) // history.workers)
        seconds = (self.settings.time - history.seconds - 0.5) / rounds
        return Proposal(waiting[0], budget=Budget(self.epochs, seconds))


class ByHand(Fixed):
    def networks(self):
        return [design.genome(self.problem.genes) for design in RESNETS + MOBILENETS]


class OneByHand(Fixed):
    def networks(self):
        return [RESNETS[1].genome(self.problem.genes)]


class OneWide(Fixed):
    def networks(self):
        return [RESNETS[2].genome(self.problem.genes)]


class ThreeRandom(Fixed):
    """The cheapest, the median and the dearest of 400 random genomes."""

    def networks(self):
        rng = np.random.default_rng(self.settings.seed)
        drawn = [self.problem.sample(rng) for _ in range(400)]
        drawn.sort(key=lambda genome: self.problem.cost(genome)["flops"])
        return [drawn[0], drawn[200], drawn[-1]]


PEER = RECIPE | {"space": "stages", "max_flops": "12.5M"}
"""The middle ResNet's cost. Most of the space is far too dear for these budgets."""
SIDES = {
    "stages": {"space": "stages"},
    "by hand": RECIPE | {"space": "stages", "strategy": "controls:ByHand"},
    "one by hand": RECIPE | {"space": "stages", "strategy": "controls:OneByHand", "workers": 1},
    "one wide": RECIPE | {"space": "stages", "strategy": "controls:OneWide", "workers": 1},
    "TPE": PEER | {"strategy": "peers:TpeHyperband"},
    "MO-ASHA": PEER | {"strategy": "peers:MoAsha"},
    "micro": {"space": "micro"},
    "three random": RECIPE
    | {"space": "micro", "strategy": "controls:ThreeRandom", "workers": 3, "cpus_per_trial": 1}
    | {"init_channels": 8, "layers": 3},
}
