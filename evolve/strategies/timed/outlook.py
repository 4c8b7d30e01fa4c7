"""How much training a network needs, and how good it will be with more."""

from __future__ import annotations

import math

from evolve.core.data import DataInfo
from evolve.core.objectives import Objective
from evolve.core.space import NeuralSpace
from evolve.core.trial import Trial

MOST_EPOCHS = 100
"""Of one trial. Beyond them, time is better spent on other networks."""
_ENOUGH_EPOCHS = 60
_EXAMPLES, _AT_FLOPS, _GROWTH = 170_000, 2e6, 1 / 3
_SLOPE = 0.25
"""Error falls as this power of the training, until the network's size limits it."""


def needed_epochs(flops: float, data: DataInfo) -> float:
    """About the training at which a network is a better use of time than a smaller one."""
    examples: float = _EXAMPLES * (flops / _AT_FLOPS) ** _GROWTH
    return min(examples / data.train_size, _ENOUGH_EPOCHS)


def log_error(trial: Trial, score: Objective, more_epochs: float, data: DataInfo) -> float:
    """What the trial's error would be after that much more training, on a log scale."""
    value = trial.metrics[score.name]
    percent = score.name in (NeuralSpace.metrics or ()) or value > 1
    error = (100 if percent else 1) - value if score.maximize else value
    limit = needed_epochs(trial.metrics.get("flops", _AT_FLOPS), data)
    behind = trial.epochs + trial.inherited * trial.prior_epochs

    def worth(epochs: float) -> float:
        return -math.log(1 / max(epochs, 1e-6) + 1 / limit)

    gain = worth(behind + min(more_epochs, MOST_EPOCHS)) - worth(behind)
    return math.log(max(error, 1e-6)) - _SLOPE * gain
