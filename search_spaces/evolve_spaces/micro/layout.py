"""A micro network as plain data."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from evolve.core import DataInfo
from evolve_spaces.micro.ops import op_unit, preparation
from evolve_spaces.parts.graphs import Node
from evolve_spaces.parts.layers import Conv, Linear, Norm, Pair, Part, Relu, shrink, unit

Cell = tuple[Node, ...]
"""Blocks of two (op, input) branches. Inputs 0 and 1 are the cell's, and j + 2 is block j."""
KINDS = ("normal", "reduction")


class _Map(NamedTuple):
    """A feature map: its size, and the labelled pieces that its channels come from."""

    size: Pair
    pieces: tuple[tuple[Hashable, int], ...]
    channels: int


class CellLayout(NamedTuple):
    kind: str
    stage: int
    """How many reductions come before it."""
    blocks: Cell
    outputs: tuple[int, ...]
    prepare: tuple[Part, Part]
    branches: list[Part]
    """Two for each block."""


@dataclass(frozen=True)
class Layout:
    stem: Part
    cells: list[CellLayout]
    classifier: Part
    auxiliary: tuple[Part, ...]
    """The auxiliary head's parts, if there is one."""
    auxiliary_after: int

    def parts(self) -> Iterator[Part]:
        """The parts that count towards the cost."""
        yield self.stem
        for cell in self.cells:
            yield from cell.prepare
            yield from cell.branches
        yield self.classifier


def output_blocks(cell: Cell) -> tuple[int, ...]:
    """The blocks that no other reads, which the cell concatenates."""
    read = {source - 2 for block in cell for _, source in block}
    return tuple(block for block in range(len(cell)) if block not in read)


def lay_out(
    cells: dict[str, Cell], channels: int, layers: int, data: DataInfo, auxiliary: bool = False
) -> Layout:
    """Stack `layers` cells, of which those a third and two thirds of the way are reductions."""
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
