"""Fuse max pooling, a training batch norm, a skip connection and a ReLU into one operator."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from evolve_trainers.kernels import norm_kernels as kernels
from evolve_trainers.kernels.maps import PROGRAMS, TILE, channels_last, empty_map, tiles


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor,
        bias: Tensor,
        skip: Tensor | None,
        module: nn.BatchNorm2d,
        pool: bool,
        relu: bool,
    ) -> Tensor:
        x, (images, channels, height, width) = channels_last(x), x.shape
        high, wide = ((height + 1) // 2, (width + 1) // 2) if pool else (height, width)
        pooled = empty_map(x, high, wide) if pool else x
        which = empty_map(x, high, wide, dtype=torch.int8) if pool else None
        y, pixels = empty_map(x, high, wide), images * high * wide
        sizes, flags = (pixels, channels // 8), (int(skip is not None), int(relu))
        sums = torch.zeros(4, channels, device=x.device)  # the backward pass has the last two rows

        rows, columns, blocks = tiles(pixels, channels, TILE // 2 if pool else TILE)
        launch = kernels._sums[min(rows, PROGRAMS), columns]
        launch(x, pooled, which, sums, *sizes, height, width, pool, **blocks)

        rows, columns, blocks = tiles(pixels, channels)
        maps = pooled, x if skip is None else channels_last(skip), y
        running, rates = (module.running_mean, module.running_var), (module.eps, module.momentum)
        launch = kernels._normalise[rows, columns]
        launch(*maps, sums, gain, bias, *running, *sizes, *rates, *flags, **blocks)

        ctx.save_for_backward(pooled, y if all(flags) else pooled, which, gain, bias)
        ctx.rest = sums, sizes, (height, width), module.eps, flags
        return y

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (x, y, which, gain, bias), (sums, sizes, before, eps, flags) = ctx.saved_tensors, ctx.rest
        g, dx = channels_last(g), empty_map(x, *before)
        dskip, shared = torch.empty_like(g) if all(flags) else g, (sums, gain, bias, sums[2])
        rows, columns, blocks = tiles(sizes[0], x.shape[1], TILE // 2)

        launch = kernels._gradient_sums[min(rows, PROGRAMS), columns]
        launch(g, x, y, *shared, *sizes, eps, *flags, **blocks)

        launch, pool = kernels._input_gradient[rows, columns], which is not None
        launch(g, x, y, which, *shared, dx, dskip, *sizes, *before, eps, *flags, pool, **blocks)
        return dx, sums[3], sums[2], dskip if flags[0] else None, None, None, None


def norm(x: Tensor, module: nn.BatchNorm2d, pool: bool, skip: Tensor | None, relu: bool) -> Tensor:
    """Apply a training batch norm, fused with optional 2×2 max pooling, `skip` and ReLU.

    The variance comes from sums of squares, so a channel's mean must not be far above its
    deviation. Each forward pass allows one backward pass.
    """
    if module.num_batches_tracked is not None:
        module.num_batches_tracked.add_(1)
    y: Tensor = _Norm.apply(x, module.weight, module.bias, skip, module, pool, relu)
    return y
