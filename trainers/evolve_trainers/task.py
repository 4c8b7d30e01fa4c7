"""A task: the data, loss and metrics that the training loop is given."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from torch import Tensor, nn

from evolve.settings.training import TrainSettings


class Task(Protocol):
    """All batches of one kind have the same shape, and are on the device."""

    def steps_per_epoch(self, recipe: TrainSettings) -> int: ...

    def train_batches(self, recipe: TrainSettings, seed: int, skip: int = 0) -> Iterator[Any]:
        """One epoch, less its first `skip` batches. `seed` decides order and augmentation."""

    def loss(self, model: nn.Module, batch: Any, recipe: TrainSettings) -> Tensor:
        """The batch's mean loss."""

    def valid_steps(self, recipe: TrainSettings) -> int: ...

    def valid_batches(self, recipe: TrainSettings) -> Iterator[Any]: ...

    def tally(self, model: nn.Module, batch: Any) -> Tensor:
        """Sums over one validation batch, which the loop adds up on the device."""

    def metrics(self, tally: Tensor) -> dict[str, float]:
        """The validation metrics, from the sum of all tallies."""
