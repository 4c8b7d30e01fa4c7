"""Hand-designed cells and network sizes that a search of the micro space starts from."""

from __future__ import annotations

from evolve.core import Genome

LIGHT = " ".join(["3,1,0,1 2,2,2,2 2,2,2,2 3,2,2,2 2,5,2,5"] * 2)
"""The integer encoding of a cell pair that trains quickly: two convolutions and three outputs.

A cell's training time depends on its number of ops more than on their FLOPs.
"""
LIGHT_SIZES = (
    *((2, 2), (4, 2), (6, 2), (8, 2), (12, 2), (16, 2)),
    *((16, 5), (24, 5), (32, 5), (48, 5), (64, 5), (64, 8)),
)
"""The (channels, layers) at which `LIGHT` is tried.

Width grows first, since that adds no operators to a training step.
"""
PAPER_SIZES = ((8, 3), (16, 5), (16, 8), (24, 11), (32, 14), (64, 14))


def sized(cells: Genome, sizes: tuple[tuple[int, int], ...]) -> list[Genome]:
    """Make a genome of these cells for each pair of channels and layers."""
    return [cells | {"network.init_channels": c, "network.layers": n} for c, n in sizes]
