"""Lays out a graph's nodes and edges in columns from left to right (Sugiyama et al., 1981).

An edge that skips a column passes it in a lane of its own, so no edge runs behind a node.
"""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from itertools import accumulate

from scipy.optimize import isotonic_regression

from evolve.core.graph import Graph, Node

ROW = 20
"""The drawn height of one branch of a node, and of a node that shows no branches."""
_COLUMN_GAP = 30
_ROW_GAP = 10
_CHARACTER = 6.1

Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float

    @property
    def middle(self) -> float:
        return self.y + self.height / 2


@dataclass(frozen=True)
class Placed:
    """The size of a laid-out graph and the positions of its nodes and edges, from (0, 0)."""

    width: float
    height: float
    boxes: list[Box]
    """The position and size of each node, in the graph's order."""
    edges: list[list[Point]]
    """The points that each edge passes through horizontally, from left to right."""


def text_width(text: str) -> float:
    """Estimate the drawn width of a label, with its padding."""
    return 12 + _CHARACTER * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def shows_ops(node: Node) -> bool:
    """Whether the node is drawn with a row for each branch, or only by its name."""
    return any(branch.op for branch in node.branches)


def place(graph: Graph) -> Placed:
    """Compute the positions of a graph's nodes and edges."""
    sources = [[s for branch in node.branches for s in branch.sources] for node in graph.nodes]
    columns: list[int] = []
    for read in sources:
        columns.append(max((columns[source] + 1 for source in read), default=0))
    last_reader = dict(enumerate(columns))
    for column, read in zip(columns, sources, strict=True):
        last_reader |= {source: max(last_reader[source], column) for source in read}

    slots: dict[tuple[int, int], Box] = {}
    """Maps a node and a column to the node's box there or, in later columns, its edge's lane."""
    left = 0.0
    for column in range(max(columns) + 1):
        sizes = {n: _size(node) for n, node in enumerate(graph.nodes) if columns[n] == column}
        width = max(size[0] for size in sizes.values())
        lanes = [n for n in last_reader if columns[n] < column < last_reader[n]]
        wishes = {n: slots[n, column - 1].middle for n in lanes}
        for n in sizes:
            middles = [slots[source, column - 1].middle for source in sources[n]]
            wishes[n] = sum(middles) / len(middles) if middles else 4 * ROW * n
        sizes |= dict.fromkeys(lanes, (width, 0))
        order = sorted(wishes, key=wishes.__getitem__)
        tops = _stack([wishes[n] for n in order], [sizes[n][1] for n in order])
        for n, top in zip(order, tops, strict=True):
            slots[n, column] = Box(left, top, width, sizes[n][1])
        left += width + _COLUMN_GAP

    top = min(box.y for box in slots.values())
    slots = {key: Box(b.x, b.y - top, b.width, b.height) for key, b in slots.items()}
    height = max(box.y + box.height for box in slots.values())
    boxes = [slots[pair] for pair in enumerate(columns)]
    return Placed(left - _COLUMN_GAP, height, boxes, _edges(graph, columns, slots))


def _size(node: Node) -> Point:
    if not shows_ops(node):
        return text_width(node.name), ROW
    ops = max(text_width(branch.op) for branch in node.branches)
    return ops + text_width(node.name), ROW * len(node.branches)


def _stack(middles: list[float], heights: list[float]) -> list[float]:
    """Return the tops of boxes stacked in order, each centred as near to `middles` as it can be.

    After subtracting the room taken by the boxes above, this is an isotonic regression.
    """
    above = list(accumulate((height + _ROW_GAP for height in heights[:-1]), initial=0.0))
    slack = [m - h / 2 - a for m, h, a in zip(middles, heights, above, strict=True)]
    return [s + a for s, a in zip(isotonic_regression(slack).x.tolist(), above, strict=True)]


def _edges(
    graph: Graph, columns: list[int], slots: dict[tuple[int, int], Box]
) -> list[list[Point]]:
    edges = []
    for number, (node, column) in enumerate(zip(graph.nodes, columns, strict=True)):
        box = slots[number, column]
        for row, branch in enumerate(node.branches):
            port = (box.x, box.y + ROW * (row + 0.5) if shows_ops(node) else box.middle)
            for source in branch.sources:
                passed = [slots[source, c] for c in range(columns[source], column)]
                sides = [(x, slot.middle) for slot in passed for x in (slot.x, slot.x + slot.width)]
                edges.append([*sides[1:], port])
    return edges
