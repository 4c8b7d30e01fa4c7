"""Faster depthwise convolutions for the CPU, which are swapped into a plain network."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve_trainers.kernels.fusing import is_depthwise, keeps_size

_WIDEST_MAP = 32
"""The widest map on which `_LargeKernel` was measured to be faster than torch's backward pass."""


def speed_up_depthwise(model: nn.Module) -> nn.Module:
    """Give the model's depthwise convolutions the faster forms, if it has `fast_depthwise` set.

    The modules keep their tensors, and compute the same function. On any other device than the
    CPU, and while they are traced or compiled, they run torch's own operator.
    """
    forms = {1: DepthwiseConv, 2: DilatedConv}
    for conv in model.modules() if getattr(model, "fast_depthwise", False) else ():
        if type(conv) is nn.Conv2d and is_depthwise(conv) and keeps_size(conv):
            conv.__class__ = forms.get(conv.dilation[0], nn.Conv2d)
    return model


class DepthwiseConv(nn.Conv2d):
    """A depthwise convolution with a faster backward pass for kernels larger than 3×3."""

    def forward(self, input: Tensor) -> Tensor:
        if self._rewritable(input) and self.stride == self.dilation == (1, 1):
            return self._plain(input)
        return super().forward(input)

    def _rewritable(self, maps: Tensor) -> bool:
        traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        recorded = traced or torch.compiler.is_compiling()  # exporting counts as compiling
        return maps.is_cpu and not recorded

    def _plain(self, maps: Tensor) -> Tensor:
        """Convolve the maps with stride 1 and dilation 1, whatever the module's own are."""
        side = self.kernel_size[0]
        learning = self.training and torch.is_grad_enabled() and self.weight.requires_grad
        suited = side > 3 and max(maps.shape[2:]) <= _WIDEST_MAP
        if learning and suited and not torch.is_autocast_enabled("cpu"):
            result: Tensor = _LargeKernel.apply(maps, self.weight)  # type: ignore[no-untyped-call]
            return result
        return _convolve(maps, self.weight, side // 2)


class DilatedConv(DepthwiseConv):
    """A depthwise convolution with dilation 2, computed without dilation.

    It never mixes even with odd rows or columns. So it is a plain convolution over each of those
    four grids, or with stride 2 over the only one that it reads.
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
    """Computes both gradients as forward convolutions, since only 3×3 has a fast backward pass."""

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
