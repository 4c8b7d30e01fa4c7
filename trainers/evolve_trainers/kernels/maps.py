"""Tile feature maps for the kernels, which see them as matrices of pixels by channels."""

from __future__ import annotations

import torch
from torch import Tensor

TILE = 4096
"""The number of elements that one Triton program works on at a time."""
PROGRAMS = 528
"""The most Triton programs that add to one sum: four for each multiprocessor of an H100."""


def block_width(channels: int) -> int:
    """Choose how many channels a tile has. Each width is compiled apart, so there are three."""
    return 16 if channels <= 16 else 32 if channels <= 32 else 64


def tiles(pixels: int, channels: int, tile: int = TILE) -> tuple[int, int, dict[str, int]]:
    """Count the rows and the columns of tiles, and give a tile's shape as kernel arguments."""
    width = block_width(channels)
    height = tile // width
    return -(-pixels // height), -(-channels // width), {"BM": height, "BC": width}


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def empty_map(
    like: Tensor, height: int, width: int, channels: int = 0, dtype: torch.dtype | None = None
) -> Tensor:
    """Allocate channels-last maps for the images of `like`, by default with its channels."""
    return torch.empty(
        (len(like), channels or like.shape[1], height, width),
        dtype=dtype or like.dtype,
        device=like.device,
        memory_format=torch.channels_last,
    )
