"""A task: the data, loss and metrics that the training loop is given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, Self

from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.devices.group import Group


class Batch(NamedTuple):
    """Examples on the device."""

    inputs: Tensor
    targets: Tensor
    """For a classifier, each example's share of each class. A row of zeros is padding."""
    rows: Tensor
    """Where the examples are in the data set."""


class Task(Protocol):
    """Chance is drawn on the host, as a table of integers with a line for each example.

    Those lines are dealt out among ranks and passes, so the examples of an update are the same
    however many devices share it. A batch is made in two parts: `fetch` on the host, and `batch`
    on the device, within the step that is captured.
    """

    size: int
    """The rows of the data set, for training and validation."""

    def bound(self, model: nn.Module, fold: int) -> Self:
        """The task for one model on one fold. It shares the data."""

    @property
    def folds(self) -> int: ...

    def steps_per_epoch(self, recipe: TrainSettings) -> int: ...

    def train_draws(self, recipe: TrainSettings, seed: int) -> Sequence[Tensor]:
        """A table for each update of an epoch, all of one length."""

    def valid_draws(self, batch_size: int) -> Sequence[Tensor]:
        """Tables of one length, in which each validation example comes exactly once."""

    def fetch(self, draws: Sequence[Tensor], recipe: TrainSettings) -> Iterator[Sequence[Tensor]]:
        """For each table, what the device lacks to make its batch: at least the table itself."""

    def batch(self, fetched: Sequence[Tensor], recipe: TrainSettings) -> Batch:
        """From what `fetch` gave, now on the device, with no tensor read by the host.

        A table with a single column gives those rows, unaugmented.
        """

    def deterministic(self, recipe: TrainSettings) -> bool:
        """Whether a row always gives the same input."""

    def loss(
        self, output: Tensor | Sequence[Tensor], batch: Batch, recipe: TrainSettings
    ) -> Tensor:
        """The batch's mean loss."""

    def tally(self, output: Tensor, batch: Batch) -> Tensor:
        """What the metrics need of one validation batch. It stays on the device."""

    def score(
        self, tallies: Sequence[Tensor], draws: Sequence[Tensor], group: Group
    ) -> dict[str, float]:
        """The validation metrics of all ranks, each of which has a tally for each of its draws."""
