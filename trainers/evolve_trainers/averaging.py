"""Make one model of the networks that a trial has fine-tuned on its folds.

Each fold's network has seen only a part of the examples, for a part of the time. Networks that were
fine-tuned from the same weights usually lie in one basin of the loss, and their mean then tends
to be more accurate than each (Wortsman et al., 2022).
"""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from evolve.core import Trial
from evolve_trainers.tasks.task import Task
from evolve_trainers.training.state import Training

Weights = Mapping[str, Tensor]

AVERAGE = "average"
"""The name of the blob that holds the folds' mean, for the tensors in which they differ."""
CHECKED_BATCHES = 8
"""The most batches of each fold on which the mean is compared with the first fold's network."""
_LEEWAY_POINTS = 2.0
"""The accuracy that the mean may lose by chance. Its loss is steadier, but is no guard alone: a
network that only guesses has a lower one than an overconfident network."""


def mean_of(folds: Sequence[Weights]) -> dict[str, Tensor]:
    """Average the float tensors that are not the same in all the folds' weights."""
    return {
        name: torch.stack([weights[name] for weights in folds]).mean(dim=0)
        for name, first in folds[0].items()
        if first.is_floating_point() and not all(first.equal(w[name]) for w in folds[1:])
    }


def checked_mean(
    training: Training, tasks: Sequence[Task], folds: Sequence[Weights]
) -> dict[str, Tensor] | None:
    """Average the folds' weights, or give None if that scores worse than the first fold's.

    That happens when a high learning rate has carried them to different basins, and their mean can
    then be far worse than each. Both are scored on the validation examples of all the
    folds' `tasks`. This overwrites the weights in `training`.
    """

    def scored(weights: Weights) -> list[float]:
        training.engine.load(weights, {})
        scores = [training.evaluate(task, CHECKED_BATCHES) for task in tasks]
        return [statistics.fmean(s[name] for s in scores) for name in ("valid_loss", "valid_acc")]

    mean = mean_of(folds)
    (loss, accuracy), (first_loss, first_accuracy) = map(scored, ({**folds[0], **mean}, folds[0]))
    return mean if loss < first_loss and accuracy >= first_accuracy - _LEEWAY_POINTS else None


def exported_scores(trial: Trial, folds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Give the scores that describe a trial's export: the folds' mean, or else the first fold's."""
    folds = folds if AVERAGE in trial.blobs else folds[:1]
    return {name: statistics.fmean(scores[name] for scores in folds) for name in folds[0]}
