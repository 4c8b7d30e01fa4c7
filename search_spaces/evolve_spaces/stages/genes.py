"""The genes of the stages space, and the architecture that their values stand for."""

from __future__ import annotations

from typing import NamedTuple

from evolve.core import Categorical, DataInfo, Genome, Ordered, When
from evolve_spaces.parts.layers import Pair, shrink

BLOCKS = ("plain", "residual", "inverted", "fused")
EXPANDING = ("inverted", "fused")
SMALLEST_MAP = 2
"""The shortest side that a feature map may have. Downsampling below it is skipped."""

_WIDTHS = (8, 16, 24, 32, 48, 64)
_WIDEST = 1024
_RESOLUTIONS = (8, 12, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, 128, 160, 192, 224)
_LARGE = 64
"""The side from which images get a fifth stage, deeper stages and larger kernels."""


class Stage(NamedTuple):
    """The shape of one stage. Fields without effect get neutral values, so equal stages match."""

    block: str
    depth: int
    width: int
    kernel: int
    expansion: int
    downsample: str
    size: Pair
    """The height and width of the stage's output."""


class Architecture(NamedTuple):
    resolution: Pair
    stem_stride: int
    stages: tuple[Stage, ...]
    """The stages in order. The first has the stem's width and output size."""


def declare(data: DataInfo) -> list[Categorical]:
    """Declare the genes of the stages space for the data's image size.

    The priors favour the usual choices, so that a random genome is a reasonable network.
    """
    side = min(data.height, data.width)
    large = side >= _LARGE
    counts = (3, 4, 5) if large else (3, 4) if side >= 16 else (2, 3)
    resolutions = (*(size for size in _RESOLUTIONS if side / 4 < size < side), side)
    strides = (2, 4) if side > _LARGE else (1, 2, 4) if large else (1, 2)
    genes: list[Categorical] = [
        Ordered("resolution", resolutions),
        Ordered("stem_stride", strides),
        Ordered("width", _WIDTHS, (5, 6, 3, 2, 1, 1)),
        Ordered("stages", counts, range(1, len(counts) + 1)),
    ]
    for number in range(1, counts[-1] + 1):
        having = [count for count in counts if count >= number]
        genes += _stage_genes(number, When("stages", having) if number > counts[0] else None, large)
    return genes


def _stage_genes(number: int, when: When | None, large: bool) -> list[Categorical]:
    name, first = f"stage{number}", number == 1
    depths = range(4) if first else range(1, 7 if large else 5)
    kernels = (3, 5, 7) if large else (3, 5)
    weights = (6, 6, 2, 1, 1, 1)[: len(depths)]
    genes: list[Categorical] = [Ordered(f"{name}.depth", tuple(depths), weights, when=when)]
    if first:
        when = When(f"{name}.depth", depths[1:])
    else:
        genes += [
            Ordered(f"{name}.widen", (1, 1.5, 2, 3, 4), (4, 12, 12, 2, 1), when=when),
            Categorical(f"{name}.downsample", ("stride", "pool", "none"), (4, 6, 1), when=when),
        ]
    return [
        *genes,
        Categorical(f"{name}.block", BLOCKS, (3, 3, 2, 1), when=when),
        Ordered(f"{name}.kernel", kernels, (8, 2, 1)[: len(kernels)], when=when),
        Ordered(f"{name}.expansion", (1, 2, 3, 4, 6), when=When(f"{name}.block", EXPANDING)),
    ]


def express(genome: Genome, data: DataInfo) -> Architecture:
    """Decode a genome into its resolution and stages, ignoring inactive genes."""
    scale = genome["resolution"] / min(data.height, data.width)
    size = resolution = round(data.height * scale), round(data.width * scale)
    stride = 1
    while stride < genome["stem_stride"] and _can_halve(size):
        size, stride = shrink(size), 2 * stride
    width, stages = genome["width"], []
    for number in range(1, int(genome["stages"]) + 1):
        name, downsample = f"stage{number}", "none"
        if number > 1:
            width *= genome[f"{name}.widen"]
            downsample = genome[f"{name}.downsample"] if _can_halve(size) else "none"
            size = size if downsample == "none" else shrink(size)
        depth = int(genome[f"{name}.depth"])
        block = genome[f"{name}.block"] if depth else "plain"
        kernel = int(genome[f"{name}.kernel"]) if depth else 3
        expansion = int(genome[f"{name}.expansion"]) if block in EXPANDING else 1
        stages.append(Stage(block, depth, _rounded(width), kernel, expansion, downsample, size))
    return Architecture(resolution, stride, tuple(stages))


def _can_halve(size: Pair) -> bool:
    return min(shrink(size)) >= SMALLEST_MAP


def _rounded(width: float) -> int:
    """Round a width to a multiple of 8, since on a CPU 12 channels take longer than 16."""
    return min(int(width / 8 + 0.5) * 8, _WIDEST)
