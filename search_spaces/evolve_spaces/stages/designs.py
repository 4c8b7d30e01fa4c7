"""Networks designed by hand, written so that they fit images of any size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from evolve.core import Categorical, Genome


class Design(NamedTuple):
    """A hand-designed network of stages, with its sizes given for 32-pixel images."""

    block: str
    width: int
    depths: tuple[int, ...]
    downsample: str = "stride"
    scale: float = 1
    """The network's input resolution, as a share of the data's."""
    stem_stride: int = 1
    widen: tuple[float, ...] = (2, 2, 2, 2)
    expansion: int = 4
    stage_genes: Mapping[str, Any] = MappingProxyType({})
    """Gene values that override the design for single stages, such as `stage4.block`."""

    def genome(self, genes: Sequence[Categorical]) -> Genome:
        """Convert this design to the nearest genome that `genes` allow.

        Large images get a longer stride in the stem, and more stages.
        """
        levels = {gene.name: gene.values for gene in genes}
        side = levels["resolution"][-1]
        wanted: dict[str, Any] = {
            "resolution": self.scale * side,
            "stem_stride": self.stem_stride * side / 32,
            "width": self.width,
            "stages": len(self.depths) + max(levels["stages"][-1] - 4, 0),
        }
        for number in range(1, levels["stages"][-1] + 1):
            stage = {
                "depth": self.depths[min(number, len(self.depths)) - 1],
                "widen": self.widen[number - 2],
                "downsample": self.downsample,
                "block": self.block,
                "kernel": 3,
                "expansion": self.expansion,
            }
            wanted |= {f"stage{number}.{name}": value for name, value in stage.items()}
        wanted |= self.stage_genes
        genome: Genome = {}
        for gene in genes:
            if gene.active(genome):
                genome[gene.name] = _nearest(gene, wanted[gene.name])
        return genome


def _nearest(gene: Categorical, value: Any) -> Any:
    if gene.allows(value):
        return gene.values[gene.index(value)]
    return min(gene.values, key=lambda level: abs(math.log(level / value)))


NAMED = {
    "resnet8": Design("residual", 16, (1, 1, 1)),
    "resnet14": Design("residual", 16, (2, 2, 2)),
    "resnet20": Design("residual", 16, (3, 3, 3)),
    "vgg": Design("plain", 24, (0, 2, 2, 2), "pool", widen=(3, 4, 1, 1)),
    "mobilenet": Design("inverted", 16, (1, 2, 3, 3), widen=(1.5, 2, 2, 2), expansion=6),
}

_SHALLOW, _DEEP = (0, 1, 1, 1), (1, 2, 2, 2)
_TAPERED = (1.5, 2, 1.5, 1.5)

_EVOLVED = Design("inverted", 16, (0, 1, 1, 2), "pool", stage_genes={"stage4.block": "residual"})


def _evolved(expansions: tuple[int, int], kernel: int = 3, **fields: Any) -> Design:
    """Make a network of two inverted stages and a residual one, which evolution kept finding."""
    genes = dict(zip(("stage2.expansion", "stage3.expansion"), expansions, strict=True))
    genes["stage3.kernel"] = kernel
    return _EVOLVED._replace(stage_genes={**_EVOLVED.stage_genes, **genes}, **fields)


# In short training, a stride in the stem beat a lower resolution, pooling beat strides, and a
# fourth stage beat a second block. So the small designs give up each of those last.
_PLAIN = (
    Design("plain", 8, _SHALLOW[:3], "stride", 0.375, 2, _TAPERED),
    Design("plain", 8, _SHALLOW, "stride", 0.375, 2, _TAPERED),
    Design("plain", 8, _SHALLOW, "stride", 0.625, 2, _TAPERED),
    Design("plain", 8, _SHALLOW, "stride", 1, 2),
    Design("plain", 8, _SHALLOW, "pool", 0.75, 2),
    Design("plain", 8, _SHALLOW, "pool", 1, 2),
    Design("plain", 16, _SHALLOW, "pool", 1, 2, _TAPERED),
    Design("plain", 16, (0, 2, 2, 2), "pool"),
    Design("plain", 32, (0, 2, 2, 2), "pool"),
    Design("plain", 64, (0, 2, 2, 2), "pool"),
)
_RESIDUAL = (
    Design("residual", 8, _SHALLOW, "stride", 1, 2),
    Design("residual", 8, _SHALLOW, "pool", 1, 2),
    Design("residual", 16, _SHALLOW, "pool", 1, 2),
    Design("residual", 16, _SHALLOW, "pool", 1, 1, _TAPERED),
    Design("residual", 16, _DEEP, "pool"),
    Design("residual", 32, (1, 1, 1, 1), "pool"),
    Design("residual", 64, (1, 1, 1, 1), "pool"),
    Design("residual", 64, (2, 3, 3, 3), "pool"),
)
_MIXED = (
    _evolved((4, 4), depths=_SHALLOW, stem_stride=2, widen=(2, 1, 3, 2)),
    _evolved((4, 6), widen=(1.5, 2, 2, 2)),
    _evolved((3, 6), kernel=5),
    _evolved((2, 6), depths=(0, 1, 2, 2), widen=(2, 2, 3, 1)),
)
_INVERTED = (
    Design("inverted", 8, _SHALLOW, "stride", 0.75, 2, expansion=2),
    Design("inverted", 8, _SHALLOW, "pool", 1, 2, expansion=3),
    Design("inverted", 16, _SHALLOW, "pool", 1, 2, expansion=3),
    Design("inverted", 16, (0, 1, 2, 2), "pool", 1, 1, _TAPERED, expansion=3),
    NAMED["mobilenet"],
    NAMED["mobilenet"]._replace(width=32),
)
PORTFOLIO = (_PLAIN, _RESIDUAL, _MIXED, _INVERTED)
"""The families of designs that a search to a deadline tries first, the quickest learners first.

The mixed networks were the best of 240 that evolved on CIFAR-10.
"""
