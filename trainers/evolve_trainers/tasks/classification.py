"""The loss and the metrics that image and text classification share."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from evolve.settings.training import TrainSettings
from evolve_trainers.data import Fold
from evolve_trainers.data.unlabeled import NO_LABEL
from evolve_trainers.devices import Device
from evolve_trainers.devices.group import Group
from evolve_trainers.tasks.draws import PADDING, Draws
from evolve_trainers.tasks.task import Batch

_TEMPERATURE = 2.0


class Classification(Draws):
    """The base of image and text classification tasks, with their labels, loss and metrics."""

    def __init__(
        self, labels: NDArray[np.int64], classes: int, folds: Sequence[Fold], device: Device
    ) -> None:
        super().__init__(len(labels), folds)
        self._device = device
        self._labels = torch.from_numpy(labels).to(device.torch)
        self._classes = torch.arange(classes).to(device.torch)
        self.labels = torch.from_numpy(labels)
        self.unlabeled = np.flatnonzero(labels == NO_LABEL)
        """The rows without a label, in a random order."""
        self._taught: Tensor | None = None

    def facts(self, model: Any) -> dict[str, Any]:
        """Describe the data as this model sees it, for a probe's details."""
        return {}

    def taught(self, rows: Tensor, logits: Tensor, seed: int = 0) -> Self:
        """Copy the task, adding a teacher's logits for `rows` to distil (Hinton et al., 2015).

        Its targets are twice as wide, so that whatever mixes labels mixes the teacher's too. The
        unlabelled ones among the rows join the training, in an order that `seed` decides.
        """
        task, shares = copy.copy(self), torch.zeros(self.size, len(self._classes))
        shares[rows] = (logits.float() / _TEMPERATURE).softmax(dim=1)
        task._taught = shares.to(self._device.torch)
        pseudo_labeled = rows[self.labels[rows] == NO_LABEL].numpy()
        task._pseudo_labeled = np.random.default_rng(seed).permutation(pseudo_labeled)
        return task

    def _targets(self, rows: Tensor) -> Tensor:
        labels = self._labels.index_select(0, rows.clamp(min=0))
        actual = ((labels[:, None] == self._classes) & (rows[:, None] != PADDING)).float()
        if self._taught is None:
            return actual
        taught = self._taught.index_select(0, rows.clamp(min=0))
        if len(self._pseudo_labeled):  # the teacher's unsoftened probabilities stand in for a label
            guessed = functional.normalize(taught**_TEMPERATURE, p=1, dim=1)
            actual = torch.where(labels[:, None] == NO_LABEL, guessed, actual)
        return torch.cat([actual, taught], dim=1)

    def loss(
        self, output: Tensor | Sequence[Tensor], batch: Batch, recipe: TrainSettings
    ) -> Tensor:
        targets, taught = batch.targets, None
        if self._taught is not None:
            targets, taught = targets.chunk(2, dim=1)
        if smoothing := recipe.label_smoothing:
            targets = targets * (1 - smoothing) + smoothing / targets.shape[1]
        if taught is not None:  # a row that the teacher has not seen keeps its label alone
            targets = targets * (1 - recipe.distill * taught.sum(dim=1, keepdim=True))

        def mean_loss(logits: Tensor) -> Tensor:
            logs = logits.float().log_softmax(dim=1)
            if recipe.focal_gamma:  # Lin et al. (2017). The floor keeps the gradient finite.
                logs = logs * (1 - logs.exp()).clamp(min=1e-12) ** recipe.focal_gamma
            terms = targets * logs
            if taught is not None:
                softened = (logits.float() / _TEMPERATURE).log_softmax(dim=1)
                terms = terms + recipe.distill * _TEMPERATURE**2 * taught * softened
            return -terms.sum(dim=1).mean()

        if isinstance(output, Tensor):
            return mean_loss(output)
        main, auxiliary = map(mean_loss, output)
        return main + recipe.auxiliary_weight * auxiliary

    def tally(self, output: Tensor, batch: Batch) -> Tensor:
        actual = batch.targets if self._taught is None else batch.targets.chunk(2, dim=1)[0]
        return _tally(output, actual, self._classes)

    def score_logits(self, logits: Tensor, rows: Tensor) -> dict[str, float]:
        """Compute accuracy, loss and the other metrics from the host's `logits` for `rows`."""
        classes = torch.arange(logits.shape[1])
        actual = (self.labels[rows, None] == classes).float()
        return self.metrics(_tally(logits, actual, classes).double())

    def score(
        self, tallies: Sequence[Tensor], draws: Sequence[Tensor], group: Group
    ) -> dict[str, float]:
        # One copy waits for a GPU once. XLA would compile a graph to stack them on the device.
        parts = [tally.cpu() for tally in tallies] if self._device.traces else list(tallies)
        return self.metrics(group.sum(torch.stack(parts).cpu().double().sum(0)))

    def metrics(self, tally: Tensor) -> dict[str, float]:
        actual, predicted, right, loss = tally
        met = actual + predicted > 0
        return {
            "valid_acc": 100 * float(right.sum()) / float(actual.sum()),
            "valid_loss": float(loss.sum() / actual.sum()),
            "balanced_acc": 100 * float((right / actual)[actual > 0].mean()),
            "macro_f1": 100 * float((2 * right / (actual + predicted))[met].mean()),
        }


def _tally(logits: Tensor, actual: Tensor, classes: Tensor) -> Tensor:
    logs = logits.float().log_softmax(dim=1)
    predicted = (logs.argmax(dim=1)[:, None] == classes) * actual.sum(dim=1, keepdim=True)
    return torch.stack([actual, predicted, actual * predicted, -actual * logs]).sum(dim=1)
