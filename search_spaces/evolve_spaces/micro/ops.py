"""Describe the micro space's nine ops, and the layers that prepare a cell's inputs."""

from __future__ import annotations

from functools import cache

from evolve_spaces.parts.layers import Conv, Factorised, Layer, Norm, Pool, Relu, Unit, unit

OPS = (
    "max_pool_3x3",
    "avg_pool_3x3",
    "skip_connect",
    "sep_conv_3x3",
    "sep_conv_5x5",
    "dil_conv_3x3",
    "dil_conv_5x5",
    "sep_conv_7x7",
    "conv_7x1_1x7",
)
"""The names of the ops, in the order of the NSGA-Net paper's integer encoding."""


def _separable(channels: int, kernel: int, stride: int, dilation: int = 1) -> tuple[Layer, ...]:
    depthwise = Conv(channels, channels, (kernel, kernel), (stride, stride), dilation, True)
    return Relu(), depthwise, Conv(channels, channels), Norm(channels)


@cache
def op_unit(op: int, channels: int, stride: int) -> Unit:
    """Describe the layers of the op `OPS[op]` at this width and stride."""
    name = OPS[op]
    if "pool" in name:
        return unit(Pool(name.startswith("max"), stride))
    if name == "skip_connect":
        return unit() if stride == 1 else preparation(channels, channels, halve=True)
    kernel = int(name[-1])
    if name.startswith("sep"):
        return unit(*_separable(channels, kernel, stride), *_separable(channels, kernel, 1))
    if name.startswith("dil"):
        return unit(*_separable(channels, kernel, stride, dilation=2))
    return unit(
        Relu(),
        Conv(channels, channels, (1, kernel), (1, stride)),
        Conv(channels, channels, (kernel, 1), (stride, 1)),
        Norm(channels),
    )


@cache
def preparation(inputs: int, outputs: int, halve: bool) -> Unit:
    """Describe the layers that bring a map to `outputs` channels, and halve its size if asked."""
    projection = Factorised(inputs, outputs) if halve else Conv(inputs, outputs)
    return unit(Relu(), projection, Norm(outputs))
