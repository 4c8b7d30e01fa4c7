"""Gathering, augmenting and standardising a batch of images in one kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024


@triton.jit(do_not_specialize=["count", "columns", "cutout", "H", "W", "C"])
def _augment(
    PIXELS: tl.tensor,
    LINES: tl.tensor,
    MEAN: tl.tensor,
    STD: tl.tensor,
    OUT: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    cutout: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    C: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Fill OUT with shifted, flipped, standardised and cut-out pixels, one value per lane."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ok, h, w, c = at < count, at // (W * C) % H, at // C % W, at % C
    line, drawn = LINES + at // (H * W * C) * columns, ok & (columns > 1)
    top = tl.load(line + 4, drawn, other=0).to(tl.int32) - cutout // 2
    left = tl.load(line + 5, drawn, other=0).to(tl.int32) - cutout // 2
    cut = (h >= top) & (h < top + cutout) & (w >= left) & (w < left + cutout)
    w = tl.where(tl.load(line + 3, drawn, other=0) == 1, W - 1 - w, w)
    h += tl.load(line + 1, drawn, other=0).to(tl.int32)
    w += tl.load(line + 2, drawn, other=0).to(tl.int32)
    inside = ok & (h >= 0) & (h < H) & (w >= 0) & (w < W)
    row = tl.maximum(tl.load(line, ok, other=0), 0)
    x = tl.load(PIXELS + row * (H * W * C) + ((h * W + w) * C + c), inside, other=0)
    y = (x.to(tl.float32) - tl.load(MEAN + c)) / tl.load(STD + c)
    tl.store(OUT + at, tl.where(cut, 0.0, y), ok)


def augment(pixels: Tensor, lines: Tensor, mean: Tensor, std: Tensor, cutout: int) -> Tensor:
    """Gather and augment a batch of images in one kernel, as `Augmentation.apply` would.

    `lines` has each image's row number and augmentation. `pixels` holds the whole data set as
    contiguous bytes, with the channels last.
    """
    shape = pixels.shape[1:]
    images = torch.empty(len(lines), *shape, device=pixels.device)
    sizes = images.numel(), lines.shape[1], cutout
    launch = _augment[(triton.cdiv(images.numel(), _BLOCK),)]
    launch(pixels, lines.contiguous(), mean, std, images, *sizes, *shape, _BLOCK)
    return images
