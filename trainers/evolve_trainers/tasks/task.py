"""A task: the data, loss and metrics that the training loop is given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, Self

from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.data import Fold
from evolve_trainers.devices.group import Group


class Batch(NamedTuple):
    """A batch of inputs and targets on the device, with their row numbers."""

    inputs: Tensor
    targets: Tensor
    """The targets. A classifier's are class probabilities, with a row of zeros for padding."""
    rows: Tensor
    """The examples' row numbers in the data set."""


class Task(Protocol):
    """Supplies a training with batches, their loss and the validation metrics.

    Random choices are drawn on the host, as a table of integers with a line for each example.
    Those lines are dealt out among ranks and passes, so the examples of an update are the same
    however many devices share it. A batch is made in two parts: `fetch` on the host, and `batch`
    on the device, within the step that is captured.
    """

    size: int
    """The number of examples in the data set, for training, for validation or unlabelled."""
    resident: bool
    """Whether the whole data set is on the device, so that no example has to be copied there."""

    def bound(self, model: nn.Module, fold: int) -> Self:
        """Return a copy of the task for one model and one fold, which shares this task's data."""

    @property
    def fold(self) -> Fold: ...

    @property
    def folds(self) -> int: ...

    def steps_per_epoch(self, recipe: TrainSettings) -> int: ...

    def train_draws(self, recipe: TrainSettings, seed: int, epoch: int = 0) -> Tensor:
        """Draw an epoch's shuffled rows and augmentations, as one table for each update."""

    def valid_draws(self, batch_size: int) -> Sequence[Tensor]:
        """Group the validation rows into tables of `batch_size` lines, one for each batch."""

    def fetch(self, draws: Sequence[Tensor], recipe: TrainSettings) -> Iterator[Sequence[Tensor]]:
        """Yield, for each table of rows, the host tensors that `batch` needs on the device."""

    def batch(self, fetched: Sequence[Tensor], recipe: TrainSettings) -> Batch:
        """Make a batch on the device from the tensors that `fetch` gave, without using the host.

        A table with a single column gives those rows, unaugmented.
        """

    def deterministic(self, recipe: TrainSettings) -> bool:
        """Tell whether each example's input is the same every epoch, with no augmentation."""

    def loss(
        self, output: Tensor | Sequence[Tensor], batch: Batch, recipe: TrainSettings
    ) -> Tensor:
        """Compute the batch's mean loss."""

    def tally(self, output: Tensor, batch: Batch) -> Tensor:
        """Reduce one validation batch's output to the statistics that the metrics need."""

    def score(
        self, tallies: Sequence[Tensor], draws: Sequence[Tensor], group: Group
    ) -> dict[str, float]:
        """Compute the validation metrics across all ranks, from each batch's `tally`."""
