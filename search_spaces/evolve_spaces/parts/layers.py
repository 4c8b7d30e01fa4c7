"""Describe layers as plain data, and count their FLOPs and parameters."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

Pair = tuple[int, int]


@dataclass(frozen=True)
class Conv:
    """A convolution without bias, padded so that only its stride changes the map's size."""

    inputs: int
    outputs: int
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: int = 1
    depthwise: bool = False


@dataclass(frozen=True)
class Factorised:
    """Describes a factorised reduction, which halves a map's size.

    It has two stride-2 1×1 convolutions, one shifted by a pixel. Each gives half of `outputs`.
    """

    inputs: int
    outputs: int


@dataclass(frozen=True)
class Linear:
    inputs: int
    outputs: int


@dataclass(frozen=True)
class Norm:
    channels: int


@dataclass(frozen=True)
class Pool:
    """Describes a 3×3 max or average pooling layer. The average does not count padding."""

    maximum: bool
    stride: int


@dataclass(frozen=True)
class Relu:
    pass


Layer = Conv | Factorised | Linear | Norm | Pool | Relu


@dataclass(frozen=True, eq=False)
class Unit:
    """Describes a sequence of layers that are applied in order.

    Units come from cached functions and hash by identity, which makes `count` a fast look-up.
    """

    layers: tuple[Layer, ...]


class Part(NamedTuple):
    """A sequence of layers, with its name and input size at one place in a network."""

    name: str
    """The module's path, and so the prefix of its tensors' names."""
    unit: Unit
    size: Pair
    """The height and width of the part's input."""
    inputs: tuple[tuple[Hashable, int], ...] = ()
    """The label and channel count of each piece of the input, if the input is a concatenation."""


@cache
def unit(*layers: Layer) -> Unit:
    """Return the cached Unit of these layers, so that equal units are the same object."""
    return Unit(layers)


def shrink(size: Pair, stride: Pair = (2, 2)) -> Pair:
    """Return a map's size after a strided layer. Odd sizes round up."""
    return -(-size[0] // stride[0]), -(-size[1] // stride[1])


@cache
def count(of: Unit, size: Pair) -> Pair:
    """Count a unit's multiply-accumulates for one input of `size`, and its parameters."""
    flops = params = 0
    for layer in of.layers:
        weights = 0
        match layer:
            case Conv(inputs, outputs, (rows, columns), stride, _, depthwise):
                size = shrink(size, stride)
                weights = outputs * (1 if depthwise else inputs) * rows * columns
            case Factorised(inputs, outputs):
                size = shrink(size)
                weights = inputs * outputs
            case Linear(inputs, outputs):
                size = (1, 1)
                weights = inputs * outputs
                params += outputs
            case Norm(channels):
                params += 2 * channels
            case Pool(_, step):
                size = shrink(size, (step, step))
        flops += weights * size[0] * size[1]
        params += weights
    return flops, params


def total_cost(parts: Iterable[Part]) -> dict[str, int]:
    """Add up the `flops` and `params` of a network's parts."""
    counts = [count(part.unit, part.size) for part in parts]
    return {"flops": sum(c[0] for c in counts), "params": sum(c[1] for c in counts)}
