"""Describe a micro network's layers as plain data, without torch."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from evolve.core import DataInfo
from evolve_spaces.micro.ops import op_unit, preparation
from evolve_spaces.parts.graphs import Node
from evolve_spaces.parts.layers import Conv, Linear, Norm, Pair, Part, Relu, shrink, unit

Cell = tuple[Node, ...]
"""A cell as a tuple of blocks, each with two (op, input) branches.

Inputs 0 and 1 are the cell's own inputs, and j + 2 is the output of block j.
"""
KINDS = ("normal", "reduction")


class _Map(NamedTuple):
    """A feature map: its size, and the labelled pieces that its channels come from."""

    size: Pair
    pieces: tuple[tuple[Hashable, int], ...]
    channels: int


class CellLayout(NamedTuple):
    kind: str
    stage: int
    """The number of reduction cells before this cell."""
    blocks: Cell
    outputs: tuple[int, ...]
    prepare: tuple[Part, Part]
    branches: list[Part]
    """The cell's branches in order, two for each block."""


@dataclass(frozen=True)
class Layout:
    stem: Part
    cells: list[CellLayout]
    classifier: Part
    auxiliary: tuple[Part, ...]
    """The auxiliary head's parts, or an empty tuple if the network has no such head."""
    auxiliary_after: int

    def parts(self) -> Iterator[Part]:
        """Yield the parts that count towards the cost, which leaves out the auxiliary head."""
        yield self.stem
        for cell in self.cells:
            yield from cell.prepare
            yield from cell.branches
        yield self.classifier


def output_blocks(cell: Cell) -> tuple[int, ...]:
    """Return the blocks that no other block reads. The cell's output concatenates them."""
    read = {source - 2 for block in cell for _, source in block}
    return tuple(block for block in range(len(cell)) if block not in read)


def lay_out(
    cells: dict[str, Cell], channels: int, layers: int, data: DataInfo, auxiliary: bool = False
) -> Layout:
    """Describe a network of `layers` cells, with reduction cells at one and two thirds of it."""
    size, wide, classes = (data.height, data.width), 3 * channels, len(data.classes)
    stem = Part("stem", unit(Conv(data.channels, wide, (3, 3)), Norm(wide)), size)
    before_last = last = _Map(size, (("stem", wide),), wide)
    outputs = {kind: output_blocks(cell) for kind, cell in cells.items()}
    stacked: list[CellLayout] = []
    head: tuple[Part, ...] = ()
    stage, reduced = 0, False
    for index in range(layers):
        reduces = index in (layers // 3, 2 * layers // 3)
        kind = KINDS[reduces]
        channels *= 1 + reduces
        size = shrink(last.size) if reduces else last.size
        name = f"cells.{index}"
        far = preparation(before_last.channels, channels, reduced)
        near = preparation(last.channels, channels, False)
        prepare = (
            Part(f"{name}.prepare.0", far, before_last.size, before_last.pieces),
            Part(f"{name}.prepare.1", near, last.size, last.pieces),
        )
        branches = [
            Part(f"{name}.branches.{number}", op_unit(op, channels, 2), last.size)
            if reduces and source < 2
            else Part(f"{name}.branches.{number}", op_unit(op, channels, 1), size)
            for number, (op, source) in enumerate(sum(cells[kind], ()))
        ]
        stacked.append(CellLayout(kind, stage, cells[kind], outputs[kind], prepare, branches))
        pieces = tuple([((kind, block), channels) for block in outputs[kind]])
        before_last, last = last, _Map(size, pieces, channels * len(pieces))
        stage, reduced = stage + reduces, reduces
        if auxiliary and index == 2 * layers // 3:
            head = _auxiliary_head(last, classes)
    classifier = Part("classifier", unit(Linear(last.channels, classes)), (1, 1), last.pieces)
    return Layout(stem, stacked, classifier, head, 2 * layers // 3)


def _auxiliary_head(source: _Map, classes: int) -> tuple[Part, ...]:
    features = unit(
        *(Conv(source.channels, 128), Norm(128), Relu()),
        *(Conv(128, 768, (2, 2), (2, 2)), Norm(768), Relu()),
    )
    return (
        Part("auxiliary.features", features, (2, 2), source.pieces),
        Part("auxiliary.classifier", unit(Linear(768, classes)), (1, 1)),
    )
