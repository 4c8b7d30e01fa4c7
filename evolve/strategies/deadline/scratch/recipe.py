"""Making trials whose batch size, rate, augmentation and validation follow their budget."""

from __future__ import annotations

import math
from typing import Any

from evolve.core.genes import Genome
from evolve.core.job import Budget
from evolve.core.trial import Trial
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.scheduler import Scheduler
from evolve.strategies.deadline.timing import SHORTEST_SECONDS

_PROBE_STEPS = 200
"""A probe's length, unless its time runs out. In simulation, shorter probes chose worse."""
_HOLD = 0.5
"""The share of a probe that stays at the peak rate, as suits weights that will train on."""
_FEWEST_STEPS = 1000
"""On CIFAR-10, a larger batch cost accuracy once it left a training fewer steps than this."""
_SMALLEST_BATCH = 64
_LARGEST_BATCH = {"gpu": 512, "tpu": 512}
"""On an H100, batches of 512 train 1.4 to 2.9 times as fast as those of 128, and as well.
On a CPU the run's own batch size is the largest."""
_MOST_PIXELS = 512 * 64 * 64
"""In a batch, so that large images do not fill the device's memory."""
_RATE_POWER = 0.3
"""A rate of 0.2 was tuned for batches of 128, and one of 0.3 for those of 512."""
_FLOPS_PER_EXAMPLE, _LONG_EPOCHS = 2000, 35
"""In 40 epochs of 40,000 images, shifts of 4 and cutout gained 0.4 points at 342 MFLOPs, nothing
at 22, and lost 0.7 at 3.7."""
_VALIDATIONS = 10
"""A long trial validates about this often, which is enough to draw its curve."""


def adapts(scheduler: Scheduler, name: str, genome: Genome) -> bool:
    """Tell whether the scheduler may choose a `train` setting, which it never does for a gene."""
    return name in scheduler.settings.deadline.adapts and f"train.{name}" not in genome


def probe(scheduler: Scheduler, genome: Genome, final_epochs: float, seconds: float) -> Proposal:
    """Make a short trial in the batches of the network's final, whose speed it then shows."""
    batch_size = _batch_size(scheduler, genome, final_epochs)
    epochs = round(_PROBE_STEPS * batch_size / scheduler.space.data.train_size, 6)
    between = _epochs_between_validations(scheduler, genome, math.ceil(epochs))
    budget = Budget(epochs, round(max(seconds, SHORTEST_SECONDS), 3), _HOLD, between)
    return Proposal(genome, budget=budget, recipe=_changes(scheduler, genome, batch_size, 0))


def training(
    scheduler: Scheduler,
    genome: Genome,
    donor: Trial | None,
    epochs: float,
    most_epochs: int,
    seconds: float,
) -> Proposal:
    """Make a long trial, whose recipe suits the `epochs` that it is expected to take."""
    batch_size = _batch_size(scheduler, genome, epochs)
    if scheduler.settings.stream == "tpu" and donor and donor.genome == genome:
        # Another batch size would be compiled anew, which only a much smaller one repays.
        compiled = donor.recipe.get("batch_size", scheduler.settings.train.batch_size)
        batch_size = compiled if compiled < 4 * batch_size else batch_size
    between = _epochs_between_validations(scheduler, genome, epochs / _VALIDATIONS)
    return Proposal(
        genome,
        (donor.id,) if donor else (),
        budget=Budget(most_epochs, round(float(seconds), 3), validate_every=between),
        recipe=_changes(scheduler, genome, batch_size, epochs),
    )


def _batch_size(scheduler: Scheduler, genome: Genome, epochs: float) -> int:
    """Choose the largest batch that leaves a training of this many epochs enough steps."""
    settings, data = scheduler.settings, scheduler.space.data
    given: int = settings.train.with_genes("train", genome).batch_size
    if not adapts(scheduler, "batch_size", genome):
        return given
    fitting = max(_MOST_PIXELS / (data.height * data.width), given)
    # An epoch leaves out its last, smaller batch, which must be a small part of it.
    most = min(epochs * data.train_size / _FEWEST_STEPS, fitting, data.train_size / 8)
    most = min(most, _LARGEST_BATCH.get(settings.stream, given))
    return max(1 << int(math.log2(max(most, 1))), _SMALLEST_BATCH)


def _changes(
    scheduler: Scheduler, genome: Genome, batch_size: int, epochs: float
) -> dict[str, Any]:
    """Give the `train` settings in which a trial should differ from the run's."""
    train, data = scheduler.settings.train, scheduler.space.data
    chosen: dict[str, Any] = {"batch_size": batch_size}
    chosen["lr"] = round(train.lr * max(batch_size / 128, 1) ** _RATE_POWER, 6)
    large = scheduler.space.cost(genome).get("flops", 0) >= _FLOPS_PER_EXAMPLE * data.train_size
    side = min(data.height, data.width)
    if large and epochs >= _LONG_EPOCHS and scheduler.space.inputs == "images" and side >= 16:
        chosen |= {"crop": None, "cutout": side // 4}
    return {
        name: value
        for name, value in chosen.items()
        if adapts(scheduler, name, genome) and value != getattr(train, name)
    }


def _epochs_between_validations(scheduler: Scheduler, genome: Genome, wanted: float) -> int:
    """Space out a trial's validations, unless something acts on each epoch's score."""
    train = scheduler.settings.train.with_genes("train", genome)
    if (
        train.schedule == "plateau"
        or train.freeze_alpha
        or scheduler.settings.early_stopping.enabled
    ):
        return 1
    return max(int(wanted), 1)
