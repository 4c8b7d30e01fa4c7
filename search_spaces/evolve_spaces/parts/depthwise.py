"""Depthwise convolutions, rewritten on the CPU as those for which its library has fast kernels."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDEST_MAP = 32
"""The widest at which the rewrite was measured to gain. It makes each map a kernel."""


class DepthwiseConv(nn.Conv2d):
    """A convolution without a bias, padded to keep the map's size."""

    def forward(self, input: Tensor) -> Tensor:
        if self._rewritable(input) and self.stride == self.dilation == (1, 1):
            return self._plain(input)
        return super().forward(input)

    def _rewritable(self, maps: Tensor) -> bool:
        traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        recorded = traced or torch.compiler.is_compiling()  # which exporting is, too
        return maps.is_cpu and not recorded and all(side % 2 for side in self.kernel_size)

    def _plain(self, maps: Tensor) -> Tensor:
        """With stride and dilation 1."""
        rows, columns = self.kernel_size
        learning = self.training and torch.is_grad_enabled() and self.weight.requires_grad
        one_each = self.groups == self.in_channels == self.out_channels
        suited = one_each and rows == columns > 3 and max(maps.shape[2:]) <= _WIDEST_MAP
        if learning and suited and not torch.is_autocast_enabled("cpu"):
            result: Tensor = _LargeKernel.apply(maps, self.weight)  # type: ignore[no-untyped-call]
            return result
        padding = (rows // 2, columns // 2)
        return functional.conv2d(maps, self.weight, padding=padding, groups=self.groups)


class DilatedConv(DepthwiseConv):
    """With dilation 2, which never mixes even with odd rows or columns.

    So it is a plain convolution over each of those four grids, or with stride 2 over the only one
    that it reads.
    """

    def forward(self, input: Tensor) -> Tensor:
        _, channels, height, width = input.shape
        if self._rewritable(input) and self.stride == (2, 2):
            return self._plain(input[:, :, ::2, ::2])
        if not self._rewritable(input) or height % 2 or width % 2:
            return super().forward(input)
        half = (height // 2, width // 2)
        pixels = input.permute(0, 2, 3, 1).reshape(-1, half[0], 2, half[1], 2, channels)
        grids = pixels.permute(0, 2, 4, 1, 3, 5).reshape(-1, *half, channels)
        grids = self._plain(grids.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        pixels = grids.reshape(-1, 2, 2, *half, self.out_channels).permute(0, 3, 1, 4, 2, 5)
        return pixels.reshape(-1, height, width, self.out_channels).permute(0, 3, 1, 2)


def _convolve(maps: Tensor, kernels: Tensor, padding: int) -> Tensor:
    return functional.conv2d(maps, kernels, padding=padding, groups=len(kernels))


class _LargeKernel(torch.autograd.Function):
    """Both gradients as forward convolutions, since only 3×3 kernels have a fast backward pass."""

    generate_vmap_rule = True

    @staticmethod
    def forward(maps: Tensor, kernels: Tensor) -> Tensor:
        return _convolve(maps, kernels, kernels.shape[2] // 2)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, kernels = ctx.saved_tensors
        (images, channels, height, width), padding = maps.shape, kernels.shape[2] // 2
        # Each map of each image becomes a channel, whose kernel is that map's gradient.
        apart = maps.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        each = _convolve(apart, gradient.reshape(-1, 1, height, width), padding)
        of_kernels = each.reshape(images, channels, 1, *kernels.shape[2:]).sum(dim=0)
        return _convolve(gradient, kernels.flip(2, 3), padding), of_kernels
