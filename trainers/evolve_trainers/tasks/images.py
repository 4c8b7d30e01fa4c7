"""Image classification, with the data set kept on the device where it fits."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from evolve.settings.training import TrainSettings
from evolve_trainers.augmentation import COLUMNS, Augmentation
from evolve_trainers.data import Dataset
from evolve_trainers.data.arrays import resized
from evolve_trainers.devices import Device
from evolve_trainers.tasks.classification import Classification
from evolve_trainers.tasks.task import Batch

_WHOLE = 1 << 16
"""The integer that stands for a mixup weight of 1, since the table of draws holds integers."""


class ImageTask(Classification):
    """The task of classifying images: it gathers, augments and standardises their batches."""

    def __init__(self, dataset: Dataset, device: Device) -> None:
        info, images = dataset.info, dataset.images
        super().__init__(images.labels, len(info.classes), dataset.folds, device)
        self._info, self._crop, self._flip = info, dataset.crop, dataset.flip
        self._pixels: Any = images.pixels
        self.resident = self._mirrored = False
        if isinstance(images.pixels, np.ndarray):
            self._pixels = torch.from_numpy(resized(images.pixels, info))
            self.resident = device.can_hold(self._pixels.nbytes) or device.torch.type == "cpu"
            if self.resident:
                self._pixels = self._pixels.contiguous().to(device.torch)
        self._scale = (
            torch.tensor(info.mean).to(device.torch),
            torch.tensor(info.std).to(device.torch),
        )

    def _augmentation(self, recipe: TrainSettings) -> Augmentation:
        crop = self._crop // 2 if recipe.crop == "half" else recipe.crop
        flip = recipe.flip if isinstance(recipe.flip, bool) else self._flip
        return Augmentation(self._crop if crop is None else crop, flip, recipe.cutout)

    def mirrored(self) -> Self:
        """Give the same task with every image mirrored."""
        task = copy.copy(self)
        task._mirrored = True
        return task

    def deterministic(self, recipe: TrainSettings) -> bool:
        return self._augmentation(recipe) == Augmentation() and not recipe.mixup

    def _draw(
        self, rows: NDArray[np.int64], recipe: TrainSettings, rng: np.random.Generator
    ) -> NDArray[np.int64]:
        lines = self._augmentation(recipe).draw(rows, self._info.height, self._info.width, rng)
        if not recipe.mixup:
            return lines
        # Mixup (Zhang et al., 2018): each line gains its partner's, and its own weight.
        weights = (_WHOLE * rng.beta(recipe.mixup, recipe.mixup, len(rows))).astype(np.int64)
        return np.column_stack([lines, np.roll(lines, 1, axis=0), weights])

    def fetch(self, draws: Sequence[Tensor], recipe: TrainSettings) -> Iterator[Sequence[Tensor]]:
        if self.resident:
            return ((drawn,) for drawn in draws)
        wanted = [_lines(drawn)[:, 0].clamp(min=0) for drawn in draws]
        if isinstance(self._pixels, Tensor):
            return zip(draws, (self._pixels[rows] for rows in wanted), strict=True)
        loader: DataLoader[Tensor] = DataLoader(
            self._pixels,
            batch_size=None,
            sampler=[rows.numpy() for rows in wanted],
            num_workers=min(self._device.placement.threads, len(wanted)),
            # otherwise the loader would use up the model's random numbers
            generator=torch.Generator(),
        )
        return zip(draws, loader, strict=True)

    def batch(self, fetched: Sequence[Tensor], recipe: TrainSettings) -> Batch:
        drawn, table = fetched[0], _lines(fetched[0])
        augmentation = self._augmentation(recipe) if table.shape[1] > 1 else Augmentation()
        rows, kernels, images = table[:, 0].clamp(min=0), self._device.kernels, None
        if kernels is not None and recipe.kernels and self.resident and not self._mirrored:
            images = kernels.augmented(self._pixels, table, *self._scale, augmentation.cutout)
        if images is None:
            # The batch first: on a TPU, a view of all the images would copy them at every step.
            pixels = fetched[1] if len(fetched) > 1 else self._pixels.index_select(0, rows)
            pixels = pixels.flip(2) if self._mirrored else pixels
            images = augmentation.apply(pixels, table, *self._scale)
        targets = self._targets(table[:, 0])
        if len(table) > len(drawn):
            weights = drawn[:, -1:] / _WHOLE
            images = _mixed(images, weights[:, :, None, None])
            targets, rows = _mixed(targets, weights), rows[: len(drawn)]
        return Batch(images.permute(0, 3, 1, 2), targets, rows)


def _lines(drawn: Tensor) -> Tensor:
    """Return the table of draws with mixup's partners appended as lines of their own."""
    return torch.cat(drawn[:, :-1].split(COLUMNS, dim=1)) if drawn.shape[1] > COLUMNS else drawn


def _mixed(both: Tensor, weights: Tensor) -> Tensor:
    own, partners = both.chunk(2)
    return own * weights + partners * (1 - weights)
