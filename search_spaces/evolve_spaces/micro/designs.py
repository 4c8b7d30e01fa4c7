"""Cells and sizes for a search to start from."""

from __future__ import annotations

from evolve.core import Genome

LIGHT = " ".join(["3,1,0,1 2,2,2,2 2,2,2,2 3,2,2,2 2,5,2,5"] * 2)
"""Two convolutions and three outputs. A cell's time goes to its number of ops, not their FLOPs."""
LIGHT_SIZES = (
    *((2, 2), (4, 2), (6, 2), (8, 2), (12, 2), (16, 2)),
    *((16, 5), (24, 5), (32, 5), (48, 5), (64, 5), (64, 8)),
)
"""Channels and layers. They grow in width first, which adds no operators to a step."""
PAPER_SIZES = ((8, 3), (16, 5), (16, 8), (24, 11), (32, 14), (64, 14))


def sized(cells: Genome, sizes: tuple[tuple[int, int], ...]) -> list[Genome]:
    """Make a genome of these cells for each pair of channels and layers."""
    return [cells | {"network.init_channels": c, "network.layers": n} for c, n in sizes]
