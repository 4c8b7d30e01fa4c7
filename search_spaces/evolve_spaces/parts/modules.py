"""Turning layers into torch modules."""

from __future__ import annotations

from collections import OrderedDict
from typing import assert_never

import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve_spaces.parts.depthwise import DepthwiseConv, DilatedConv
from evolve_spaces.parts.layers import Conv, Factorised, Layer, Linear, Norm, Pool, Relu, Unit


class FactorisedReduction(nn.Module):
    """Halves a map without dropping three quarters of its pixels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.even = nn.Conv2d(inputs, outputs // 2, 1, bias=False)
        self.odd = nn.Conv2d(inputs, outputs - outputs // 2, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        padded = functional.pad(x, (0, width % 2, 0, height % 2)) if height % 2 or width % 2 else x
        halves = [self.even(x[:, :, ::2, ::2]), self.odd(padded[:, :, 1::2, 1::2])]
        return torch.cat(halves, dim=1)


def _module(layer: Layer) -> nn.Module:
    match layer:
        case Conv(inputs, outputs, kernel, stride, dilation, depthwise):
            padding = (dilation * (kernel[0] - 1) // 2, dilation * (kernel[1] - 1) // 2)
            groups = inputs if depthwise else 1
            kind = DilatedConv if dilation == 2 else DepthwiseConv if depthwise else nn.Conv2d
            return kind(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
        case Factorised(inputs, outputs):
            return FactorisedReduction(inputs, outputs)
        case Linear(inputs, outputs):
            return nn.Linear(inputs, outputs)
        case Norm(channels):
            return nn.BatchNorm2d(channels)
        case Pool(maximum, stride):
            if maximum:
                return nn.MaxPool2d(3, stride, 1)
            return nn.AvgPool2d(3, stride, 1, count_include_pad=False)
        case Relu():
            return nn.ReLU()
        case _:
            assert_never(layer)


def build(unit: Unit, skip: int = 0) -> nn.Sequential:
    """The unit's modules, each named by its position, less the first `skip`."""
    numbered = list(enumerate(unit.layers))[skip:]
    return nn.Sequential(OrderedDict((str(index), _module(layer)) for index, layer in numbered))
