"""Image classification, with the data set kept on the device where it fits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from evolve.settings.training import TrainSettings
from evolve_trainers.augment import COLUMNS, Augmentation
from evolve_trainers.classification import Classification
from evolve_trainers.data import Dataset
from evolve_trainers.data.arrays import resized
from evolve_trainers.streams import Stream
from evolve_trainers.task import Batch

_WHOLE = 1 << 16
"""A mixup weight of 1, since draws are integers."""


class ImageTask(Classification):
    """Implements `Task`."""

    def __init__(self, dataset: Dataset, stream: Stream) -> None:
        info, images = dataset.info, dataset.images
        super().__init__(images.labels, len(info.classes), dataset.folds, stream)
        self._info, self._crop, self._flip = info, dataset.crop, dataset.flip
        self._pixels: Any = images.pixels
        self.resident = False
        if isinstance(images.pixels, np.ndarray):
            self._pixels = torch.from_numpy(resized(images.pixels, info))
            self.resident = stream.can_hold(self._pixels.nbytes) or stream.device.type == "cpu"
            if self.resident:
                self._pixels = self._pixels.to(stream.device)
        self._mean = torch.tensor(info.mean).to(stream.device)
        self._std = torch.tensor(info.std).to(stream.device)

    def _augmentation(self, recipe: TrainSettings) -> Augmentation:
        return Augmentation(
            self._crop if recipe.crop is None else recipe.crop,
            self._flip if recipe.flip is None else recipe.flip,
            recipe.cutout,
        )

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

    def batches(self, draws: Sequence[Tensor], recipe: TrainSettings) -> Iterator[Batch]:
        tables = [
            torch.cat(drawn[:, :-1].split(COLUMNS, dim=1)) if drawn.shape[1] > COLUMNS else drawn
            for drawn in draws
        ]
        for drawn, table, fetched in zip(draws, tables, self._fetch(tables), strict=True):
            augmentation = self._augmentation(recipe) if table.shape[1] > 1 else Augmentation()
            table = self._stream.send(table)
            rows = table[:, 0].clamp(min=0)
            if fetched is None:
                pixels = augmentation.gather(self._pixels, rows, table)
            else:
                index = torch.arange(len(table), device=table.device)
                pixels = augmentation.gather(self._stream.send(fetched), index, table)
            images = augmentation.cut_out((pixels.float() - self._mean) / self._std, table)
            targets = self._targets(table[:, 0])
            if len(table) > len(drawn):
                weights = self._stream.send(drawn[:, -1:] / _WHOLE)
                images = _mixed(images, weights[:, :, None, None])
                targets, rows = _mixed(targets, weights), rows[: len(drawn)]
            yield Batch(images.permute(0, 3, 1, 2), targets, rows)

    def _fetch(self, tables: Sequence[Tensor]) -> Iterator[Tensor | None]:
        """Each table's images on the host, unless all images are on the device."""
        if self.resident:
            return iter([None] * len(tables))
        wanted = [table[:, 0].clamp(min=0) for table in tables]
        if isinstance(self._pixels, Tensor):
            return (self._pixels[rows] for rows in wanted)
        loader: DataLoader[Tensor] = DataLoader(
            self._pixels,
            batch_size=None,
            sampler=[rows.numpy() for rows in wanted],
            num_workers=min(self._stream.placement.threads, len(wanted)),
            generator=torch.Generator(),  # or it would draw from the model's
        )
        return iter(loader)


def _mixed(both: Tensor, weights: Tensor) -> Tensor:
    own, partners = both.chunk(2)
    return own * weights + partners * (1 - weights)
