"""What classifying images and classifying text have in common: the loss and the metrics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evolve.settings.training import TrainSettings
from evolve_trainers.data import Fold
from evolve_trainers.devices import Device
from evolve_trainers.devices.group import Group
from evolve_trainers.tasks.draws import PADDING, Draws
from evolve_trainers.tasks.task import Batch


class Classification(Draws):
    """A `Task`, but for its inputs. It lives as long as its worker."""

    def __init__(
        self, labels: NDArray[np.int64], classes: int, folds: Sequence[Fold], device: Device
    ) -> None:
        super().__init__(len(labels), folds)
        self._device = device
        self._labels = torch.from_numpy(labels).to(device.torch)
        self._classes = torch.arange(classes).to(device.torch)

    def _targets(self, rows: Tensor) -> Tensor:
        labels = self._labels.index_select(0, rows.clamp(min=0))
        return ((labels[:, None] == self._classes) & (rows[:, None] != PADDING)).float()

    def loss(
        self, output: Tensor | Sequence[Tensor], batch: Batch, recipe: TrainSettings
    ) -> Tensor:
        targets = batch.targets
        if smoothing := recipe.label_smoothing:
            targets = targets * (1 - smoothing) + smoothing / targets.shape[1]

        def mean_loss(logits: Tensor) -> Tensor:
            logs = logits.float().log_softmax(dim=1)
            if recipe.focal_gamma:  # Lin et al. (2017). The floor keeps the gradient finite.
                logs = logs * (1 - logs.exp()).clamp(min=1e-12) ** recipe.focal_gamma
            return -(targets * logs).sum(dim=1).mean()

        if isinstance(output, Tensor):
            return mean_loss(output)
        main, auxiliary = map(mean_loss, output)
        return main + recipe.auxiliary_weight * auxiliary

    def tally(self, output: Tensor, batch: Batch) -> Tensor:
        logs, actual = output.float().log_softmax(dim=1), batch.targets
        predicted = (logs.argmax(dim=1)[:, None] == self._classes) * actual.sum(dim=1, keepdim=True)
        return torch.stack([actual, predicted, actual * predicted, -actual * logs]).sum(dim=1)

    def score(
        self, tallies: Sequence[Tensor], draws: Sequence[Tensor], group: Group
    ) -> dict[str, float]:
        return self.metrics(group.sum(torch.stack([t.cpu().double() for t in tallies]).sum(0)))

    def metrics(self, tally: Tensor) -> dict[str, float]:
        actual, predicted, right, loss = tally
        met = actual + predicted > 0
        return {
            "valid_acc": 100 * float(right.sum()) / float(actual.sum()),
            "valid_loss": float(loss.sum() / actual.sum()),
            "balanced_acc": 100 * float((right / actual)[actual > 0].mean()),
            "macro_f1": 100 * float((2 * right / (actual + predicted))[met].mean()),
        }
