"""Augment whole batches of images, using only operations whose shapes are fixed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

COLUMNS = 6
"""The integers that `Augmentation.draw` gives each image: row, shift, flip and cutout centre."""


@dataclass(frozen=True)
class Augmentation:
    """Random shifts (as by padding with black and cropping), mirroring and cutout.

    The choices are drawn on the host for a whole epoch, as a table of integers. Applying them is
    indexing and masking, so it is the same on every device and XLA compiles it once.
    """

    crop: int = 0
    flip: bool = False
    cutout: int = 0

    def draw(
        self, rows: NDArray[np.int64], height: int, width: int, rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Draw each image's augmentation, as a table of its row, shift, flip and cutout centre."""
        shift = (-self.crop, self.crop + 1)
        ranges = [shift, shift, (0, 1 + self.flip), (0, height), (0, width)]
        return np.column_stack([rows, *(rng.integers(*span, len(rows)) for span in ranges)])

    def apply(self, pixels: Tensor, draws: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        """Shift, mirror, standardise and cut out a batch of images (channels last) as drawn."""
        # A CPU broadcasts over whole rows of pixels many times faster than over three channels.
        rows = self.shift(pixels, draws).flatten(2).to(torch.float32, copy=True)
        mean, std = (values.expand(pixels.shape[2:]).flatten() for values in (mean, std))
        return self.cut_out(rows.sub_(mean).div_(std).view(pixels.shape), draws)

    def shift(self, pixels: Tensor, draws: Tensor) -> Tensor:
        """Shift and mirror a batch of images (channels last) as drawn."""
        if not (self.crop or self.flip):
            return pixels
        down, right, mirrored = draws.unbind(1)[1:4]
        _, height, width, channels = pixels.shape
        across = torch.arange(width, device=pixels.device)
        rows = (torch.arange(height, device=pixels.device) + down[:, None])[:, :, None]
        columns = torch.where(mirrored[:, None] == 1, width - 1 - across, across) + right[:, None]
        columns = columns[:, None, :]
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        images = torch.arange(len(pixels), device=pixels.device)
        places = (images[:, None, None] * height + rows) * width + columns
        picked = pixels.reshape(-1, channels).index_select(0, (places * inside).flatten())
        return picked.view(-1, height, width, channels) * inside[..., None]

    def cut_out(self, images: Tensor, draws: Tensor) -> Tensor:
        """Set a square of each standardised image (channels last) to the mean."""
        if not self.cutout:
            return images

        def covered(size: int, centres: Tensor) -> Tensor:
            offsets = torch.arange(size, device=images.device) - centres[:, None] + self.cutout // 2
            return (offsets >= 0) & (offsets < self.cutout)

        rows, columns = covered(images.shape[1], draws[:, 4]), covered(images.shape[2], draws[:, 5])
        return images * ~(rows[:, :, None, None] & columns[:, None, :, None])
