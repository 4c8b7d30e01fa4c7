"""Resize a batch of images to a model's input shape."""

import torch
from torch import Tensor, nn


def prepared(images: Tensor, shape: tuple[int, ...], resize: str, full_scale: float) -> Tensor:
    """Give images of any size the channels, height and width of `shape`, as in training.

    Bytes are divided by `full_scale`. `resize` is "stretch" or "crop".
    """
    channels, height, width = shape
    if images.dim() != 4 or images.shape[1] not in (1, 3 if channels == 1 else channels):
        raise ValueError(
            f"The images have shape {list(images.shape)}. Give count × {channels} channel(s) × "
            "height × width."
        )
    if images.dtype == torch.uint8:
        images = images / full_scale
    if (images.shape[1], channels) == (3, 1):
        images = (images * images.new_tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, True)
    rows, columns = images.shape[2:]
    if (rows, columns) == (height, width):
        return images
    if resize == "crop":
        tall = min(rows, max(round(columns * height / width), 1))
        wide = min(columns, max(round(rows * width / height), 1))
        images = images.narrow(2, (rows - tall) // 2, tall).narrow(3, (columns - wide) // 2, wide)
    resized: Tensor = nn.functional.interpolate(
        images, (height, width), mode="bilinear", antialias=True
    )
    return resized
