"""Compute a micro network's FLOPs and parameters quickly, from cached costs of its parts."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from evolve_spaces.micro.layout import Cell, Layout, output_blocks
from evolve_spaces.parts.layers import total_cost


class CostTable:
    """Caches the costs of micro networks' parts, so that a network's cost is a quick sum.

    One term is everything but the branches, which depends only on how many blocks each cell
    concatenates. The others are each a branch's cost over all the cells of its kind.
    """

    def __init__(self) -> None:
        self._terms: dict[Hashable, dict[str, int]] = {}

    def cost(self, cells: dict[str, Cell], lay_out: Callable[[], Layout]) -> dict[str, int]:
        """Return `flops` and `params` for these cells, calling `lay_out` only on a cache miss.

        All the networks that are given to one table must have the same width and depth.
        """
        frame = tuple(len(output_blocks(cell)) for cell in cells.values())
        branches = [
            (kind, op, source < 2)
            for kind, cell in cells.items()
            for block in cell
            for op, source in block
        ]
        try:
            terms = [self._terms[frame], *[self._terms[branch] for branch in branches]]
        except KeyError:
            layout = lay_out()
            prepared = [part for cell in layout.cells for part in cell.prepare]
            self._terms[frame] = total_cost([layout.stem, *prepared, layout.classifier])
            for number, branch in enumerate(branches):
                self._terms[branch] = total_cost(
                    cell.branches[number % len(cell.branches)]
                    for cell in layout.cells
                    if cell.kind == branch[0]
                )
            return total_cost(layout.parts())
        return {name: sum([term[name] for term in terms]) for name in ("flops", "params")}
