"""Image classification, with the data set kept on the device where it fits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve.settings.training import TrainSettings
from evolve_trainers.augment import Augmentation
from evolve_trainers.data import Dataset, Images
from evolve_trainers.streams import Stream

PADDING = -100
"""The label of the rows that fill up the last validation batch."""


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor


class _Split(NamedTuple):
    pixels: Tensor
    labels: Tensor


class ImageTask:
    """Implements `Task`. It lives as long as its worker."""

    def __init__(self, dataset: Dataset, stream: Stream) -> None:
        self._info, self._crop, self._flip = dataset.info, dataset.crop, dataset.flip
        self._stream = stream
        fold = dataset.folds[0]
        splits = [self._resized(dataset.images.take(rows)) for rows in (fold.train, fold.valid)]
        self.resident = stream.can_hold(sum(split.pixels.nbytes for split in splits))
        if self.resident:
            splits = [_Split(*(tensor.to(stream.device) for tensor in split)) for split in splits]
        self._train, self._valid = splits
        self._mean = torch.tensor(self._info.mean).to(stream.device)
        self._std = torch.tensor(self._info.std).to(stream.device)

    def _resized(self, images: Images) -> _Split:
        pixels, size = torch.from_numpy(images.pixels), (self._info.height, self._info.width)
        if pixels.shape[1:3] != size:
            planes = pixels.permute(0, 3, 1, 2)
            planes = functional.interpolate(planes, size, mode="bilinear", antialias=True)
            pixels = planes.permute(0, 2, 3, 1).contiguous()
        return _Split(pixels, torch.from_numpy(images.labels))

    def steps_per_epoch(self, recipe: TrainSettings) -> int:
        # A last, smaller batch is dropped: its images come up in other epochs.
        return max(self._info.train_size // recipe.batch_size, 1)

    def train_batches(self, recipe: TrainSettings, seed: int, skip: int = 0) -> Iterator[Batch]:
        augmentation = Augmentation(
            self._crop if recipe.crop is None else recipe.crop,
            self._flip if recipe.flip is None else recipe.flip,
            recipe.cutout,
        )
        info, generator = self._info, torch.Generator().manual_seed(seed)
        epoch = augmentation.draw(info.train_size, info.height, info.width, generator)
        for drawn in epoch.split(recipe.batch_size)[skip : self.steps_per_epoch(recipe)]:
            draws = self._stream.send(drawn)
            beside_data = draws if self.resident else drawn
            pixels = augmentation.gather(self._train.pixels, beside_data)
            images = augmentation.cut_out(self._standardised(pixels), draws)
            labels = self._train.labels.index_select(0, beside_data[:, 0])
            yield Batch(images.permute(0, 3, 1, 2), self._stream.send(labels))

    def loss(self, model: nn.Module, batch: Batch, recipe: TrainSettings) -> Tensor:
        output = model(batch.images)
        if isinstance(output, Tensor):
            return functional.cross_entropy(output, batch.labels)
        main, auxiliary = (functional.cross_entropy(logits, batch.labels) for logits in output)
        return main + recipe.auxiliary_weight * auxiliary

    def valid_steps(self, recipe: TrainSettings) -> int:
        return -(-self._info.valid_size // (2 * recipe.batch_size))

    def valid_batches(self, recipe: TrainSettings) -> Iterator[Batch]:
        count, steps = self._info.valid_size, self.valid_steps(recipe)
        for rows in torch.arange(steps * -(-count // steps)).view(steps, -1):
            rows = self._stream.send(rows) if self.resident else rows
            real = rows.clamp(max=count - 1)
            images = self._standardised(self._valid.pixels.index_select(0, real))
            labels = torch.where(rows < count, self._valid.labels.index_select(0, real), PADDING)
            yield Batch(images.permute(0, 3, 1, 2), self._stream.send(labels))

    def tally(self, model: nn.Module, batch: Batch) -> Tensor:
        logits = model(batch.images).float()
        loss = functional.cross_entropy(logits, batch.labels, ignore_index=PADDING, reduction="sum")
        return torch.stack([(logits.argmax(dim=1) == batch.labels).sum().float(), loss])

    def metrics(self, tally: Tensor) -> dict[str, float]:
        correct, loss = tally.tolist()
        count = self._info.valid_size
        return {"valid_acc": 100 * correct / count, "valid_loss": loss / count}

    def _standardised(self, pixels: Tensor) -> Tensor:
        return (self._stream.send(pixels).float() - self._mean) / self._std
