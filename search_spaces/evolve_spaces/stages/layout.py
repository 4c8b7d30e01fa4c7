"""Describe a network of stages as plain data, and count its FLOPs and parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from evolve.core import DataInfo
from evolve_spaces.parts.layers import Pair, shrink
from evolve_spaces.stages.genes import EXPANDING, Architecture, Stage


class Channels(NamedTuple):
    """A named set of channels, shared by maps that a sum or a depthwise convolution links."""

    name: str
    width: int


class Conv(NamedTuple):
    """Describes a convolution with optional 2×2 max pooling, a batch norm and an optional ReLU."""

    name: str
    """The module's path in the network, whose last part names the layer's role in its block."""
    inputs: Channels
    outputs: Channels
    size: Pair
    """The height and width of the convolution's own output."""
    kernel: int = 1
    stride: int = 1
    pool: bool = False
    relu: bool = True

    @property
    def depthwise(self) -> bool:
        return self.name.endswith(".depthwise")

    @property
    def shape(self) -> tuple[int, int, int, int]:
        inputs = 1 if self.depthwise else self.inputs.width
        return self.outputs.width, inputs, self.kernel, self.kernel


class Block(NamedTuple):
    """Describes one block: a branch of convolutions, with an optional skip connection."""

    branch: tuple[Conv, ...]
    entry: bool
    """Whether the block begins a stage after the first, and so may change the width and size."""
    skip: bool = False
    """Whether the block's input is added unchanged to its output."""
    shortcut: Conv | None = None
    """The convolution on the skip connection, which follows any average pooling of the input."""
    relu: bool = False
    """Whether a ReLU follows the sum of the branch and the skip connection."""


class Layout(NamedTuple):
    resolution: Pair
    stem: Conv
    stages: list[list[Block]]
    head: Conv | None
    """The 1×1 layer that widens a last stage ending in a linear bottleneck, as in MobileNetV2."""
    features: Channels
    classes: int

    def convs(self) -> Iterator[Conv]:
        yield self.stem
        for stage in self.stages:
            for block in stage:
                yield from block.branch
                if block.shortcut:
                    yield block.shortcut
        if self.head:
            yield self.head

    def cost(self) -> dict[str, int]:
        """Count the multiply-accumulates for one input (`flops`), and the `params`."""
        flops = self.features.width * self.classes
        params = flops + self.classes
        for conv in self.convs():
            outputs, inputs, rows, columns = conv.shape
            weights = outputs * inputs * rows * columns
            flops += weights * conv.size[0] * conv.size[1]
            params += weights + 2 * outputs
        return {"flops": flops, "params": params}


def lay_out(architecture: Architecture, data: DataInfo) -> Layout:
    resolution, stride, stages = architecture
    channels, size = Channels("stem", stages[0].width), stages[0].size
    before_pool = shrink(resolution) if stride > 1 else resolution
    colours = Channels("image", data.channels)
    stem = Conv("stem", colours, channels, before_pool, 3, min(stride, 2), pool=stride == 4)
    laid_out: list[list[Block]] = []
    for number, stage in enumerate(stages):
        laid_out.append([])
        for place in range(stage.depth):
            name = f"stages.{number}.{place}"
            block = _block(name, stage, channels, size, entry=number > 0 and place == 0)
            laid_out[-1].append(block)
            channels, size = block.branch[-1].outputs, stage.size
    head, last = None, stages[-1]
    if last.block in EXPANDING:
        head = Conv("head", channels, Channels("head", last.expansion * last.width), size)
        channels = head.outputs
    return Layout(resolution, stem, laid_out, head, channels, len(data.classes))


def _block(name: str, stage: Stage, inputs: Channels, size: Pair, entry: bool) -> Block:
    # The form of a stage's first block never depends on whether two widths happen to be equal. If
    # it did, widening could add or remove a shortcut, and so change the function.
    downsample = stage.downsample if entry else "none"
    outputs = Channels(name, stage.width) if entry or stage.block == "plain" else inputs
    width = stage.expansion * inputs.width if stage.block in EXPANDING else stage.width
    hidden = Channels(f"{name}.hidden", width)

    def spatial(role: str, source: Channels, target: Channels) -> Conv:
        stride, pool = 2 if downsample == "stride" else 1, downsample == "pool"
        before_pool = size if pool else stage.size
        return Conv(f"{name}.{role}", source, target, before_pool, stage.kernel, stride, pool)

    def linear(role: str, source: Channels, kernel: int = 1) -> Conv:
        return Conv(f"{name}.{role}", source, outputs, stage.size, kernel, relu=False)

    if stage.block == "plain":
        return Block((spatial("plain", inputs, outputs),), entry)
    if stage.block == "residual":
        branch = spatial("first", inputs, hidden), linear("second", hidden, stage.kernel)
        shortcut = linear("shortcut", inputs) if entry else None
        return Block(branch, entry, not entry, shortcut, relu=True)
    if stage.block == "fused":
        return Block((spatial("fused", inputs, hidden), linear("reduce", hidden)), entry, not entry)
    expand = Conv(f"{name}.expand", inputs, hidden, size)
    depthwise = spatial("depthwise", hidden, hidden)
    return Block((expand, depthwise, linear("project", hidden)), entry, not entry)
