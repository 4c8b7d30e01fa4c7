"""Layers as plain data, and what they cost."""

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
    """Two stride-2 1×1 convolutions to half of `outputs` each, one shifted by a pixel."""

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
    """3×3 pooling. The average does not count padding."""

    maximum: bool
    stride: int


@dataclass(frozen=True)
class Relu:
    pass


Layer = Conv | Factorised | Linear | Norm | Pool | Relu


@dataclass(frozen=True, eq=False)
class Unit:
    """Layers applied in order.

    Units come from cached functions and hash by identity, which makes `count` a fast look-up.
    """

    layers: tuple[Layer, ...]


class Part(NamedTuple):
    """A unit at its place in a network."""

    name: str
    """The module's path, and so the prefix of its tensors' names."""
    unit: Unit
    size: Pair
    """The height and width of its input."""
    inputs: tuple[tuple[Hashable, int], ...] = ()
    """If the input is a concatenation: each piece's label and channel count."""


@cache
def unit(*layers: Layer) -> Unit:
    """The one Unit with these layers."""
    return Unit(layers)


def shrink(size: Pair, stride: Pair = (2, 2)) -> Pair:
    """A map's size after a strided layer. Odd sizes round up."""
    return -(-size[0] // stride[0]), -(-size[1] // stride[1])


@cache
def count(of: Unit, size: Pair) -> Pair:
    """The multiply-accumulates for one input, and the parameters."""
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
    """A network's `flops` and `params`."""
    counts = [count(part.unit, part.size) for part in parts]
    return {"flops": sum(c[0] for c in counts), "params": sum(c[1] for c in counts)}
