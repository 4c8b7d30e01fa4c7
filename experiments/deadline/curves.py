"""What the simulator takes to be true of `stages` networks: their accuracy and their step time.

`h100_stages.csv` has 448 trainings of 305 networks on an H100, on 40,000 CIFAR-10 images that had
been through JPEG. Kernel regression extends it to other networks. The scheduler sees none of it.
"""

import csv
import json
import math
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from evolve.core import DataInfo
from evolve_spaces.stages.designs import Design
from evolve_spaces.stages.genes import BLOCKS, declare, express
from evolve_spaces.stages.layout import lay_out

IMAGES = DataInfo()
EPOCH, SIX_EPOCHS = 40_000, 240_000
LARGE = (
    (Design("plain", 64, (0, 2, 2, 2), "pool"), {8: 90.1, 40: 91.2, "step_ms": 3.37}),
    (Design("residual", 64, (1, 1, 1, 1), "pool"), {50: 91.8, "step_ms": 7.0}),
)
"""Measured beside the table. The second scored 92.2 with cutout, which gave the first 0.4."""
LEAST_ERROR = 7.5
"""Nothing better was measured, so the regression may not promise more."""


class Network(NamedTuple):
    flops: float
    floor: float
    """The error in percent after endless training on 40,000 images."""
    excess: float
    """How far the error is above that after six epochs."""
    step_ms: float
    """On an H100, for a batch of 512."""
    depthwise: float
    """The share of its stages that have depthwise convolutions."""


def remaining(examples):
    """Give the excess error after this many examples, as a share of that after six epochs."""
    return ((SIX_EPOCHS + 35_000) / (examples + 35_000)) ** 0.95


def batch_penalty(examples, batch_size):
    """Give the factor on the error for a batch size that is off the best, about 1,400 steps."""
    best = min(max(examples / 1400, 48), 1024)
    return 1 + 0.025 * math.log(batch_size / best) ** 2


def accuracy(network, examples, batch_size, cutout, train_size):
    """Give the expected accuracy in percent. Cutout helps only large networks in long trainings."""
    # These two fit the runs on 8,000 images, and the half point that 10,000 more images gain.
    floor = network.floor + 2.2 * ((EPOCH / train_size) ** 0.9 - 1)
    excess = network.excess * (train_size / EPOCH) ** 0.4
    error = (floor + excess * remaining(examples)) * batch_penalty(examples, batch_size)
    if cutout:
        length = min(examples / train_size / 40, 1)
        error *= 1 - 0.05 * math.tanh(math.log(network.flops / 22e6) / 2) + 0.1 * (1 - length)
    return 100 - error - (90 - error) * math.exp(-examples / 4000)


def features(architecture):
    stages = [stage for stage in architecture.stages if stage.depth]
    layout = lay_out(architecture, IMAGES)
    cost, convs = layout.cost(), list(layout.convs())
    maps = sum(conv.outputs.width * conv.size[0] * conv.size[1] for conv in convs)
    sizes = cost["flops"], cost["params"], maps, len(convs) ** 2, architecture.resolution[0] ** 4
    return [
        *(math.log(size) / 2 for size in sizes),
        math.log(stages[-1].size[0]),
        *(2 * np.mean([stage.block == block for stage in stages]) for block in BLOCKS),
        2 * np.mean([stage.downsample == "pool" for stage in stages]),
        np.mean([stage.kernel == 5 for stage in stages]),
    ]


def regression(measured):
    """Fit the logarithm of a quantity. The function returns a measured value as it is."""
    known = np.array([features(architecture) for architecture in measured])
    centre, logs = known.mean(axis=0), np.log(list(measured.values()))

    def kernel(rows):
        linear = (rows - centre) @ (known - centre).T
        return 0.1 * linear + np.exp(-cdist(rows, known, "sqeuclidean") / 8)

    weights = np.linalg.solve(kernel(known) + 0.1 * np.eye(len(known)), logs - logs.mean())

    def predict(architecture, scatter=0.0):
        if architecture in measured:
            return measured[architecture]
        own = np.random.default_rng(zlib.crc32(repr(architecture).encode())).normal(0, scatter)
        return math.exp(
            logs.mean() + (kernel(np.array([features(architecture)])) @ weights)[0] + own
        )

    return predict


@cache
def table():
    """Give each measured architecture's genome, its step time, and its accuracy by epochs."""
    found = {}
    with Path(__file__).with_name("h100_stages.csv").open() as file:
        for row in csv.DictReader(file):
            genome = json.loads(row["genome"])
            known = {"genome": genome, "step_ms": float(row["step_ms"])}
            found.setdefault(express(genome, IMAGES), known)
            found[express(genome, IMAGES)][float(row["epochs"])] = float(row["valid_acc"])
    for design, known in LARGE:
        genome = design.genome(declare(IMAGES))
        found[express(genome, IMAGES)] = known | {"genome": genome}
    return found


@cache
def _regressions():
    early, share, steps = {}, {}, {}
    for architecture, known in table().items():
        steps[architecture] = known["step_ms"]
        errors = {
            epochs * EPOCH: (100 - known[epochs]) / batch_penalty(epochs * EPOCH, 512)
            for epochs in (6, 8, 20, 40, 50)
            if epochs in known
        }
        first, last = min(errors), max(errors)
        excess = 0.25 * errors[last]
        if first < last:
            excess = (errors[first] - errors[last]) / (remaining(first) - remaining(last))
        early[architecture] = errors[last] + excess * (1 - remaining(last))
        if last > SIX_EPOCHS:
            share[architecture] = 1 - excess / early[architecture]
    return regression(early), regression(share), regression(steps)


@cache
def _network(architecture):
    early, share, steps = _regressions()
    error, kept = early(architecture, 0.03), min(share(architecture, 0.02), 0.9)
    stages = [stage for stage in architecture.stages if stage.depth]
    return Network(
        lay_out(architecture, IMAGES).cost()["flops"],
        max(error * kept, LEAST_ERROR),
        error * (1 - kept),
        steps(architecture, 0.1),
        np.mean([stage.block == "inverted" for stage in stages]),
    )


def network_of(genome):
    return _network(express(genome, IMAGES))
