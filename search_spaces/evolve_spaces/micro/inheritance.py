"""Plan which of a donor's weights each part of a micro network inherits."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from evolve.core.transfer import Transfer
from evolve_spaces.micro.layout import CellLayout, Layout
from evolve_spaces.parts.graphs import align
from evolve_spaces.parts.layers import Part
from evolve_spaces.parts.matching import alike, plan_transfer


def transfer(donor: Layout, child: Layout) -> Transfer:
    """Plan which donor weights a micro child copies.

    Cells are paired by their place in a stage, blocks by position, and branches by similarity.
    """
    pairs: list[tuple[Part, Part | None]] = [
        (child.stem, donor.stem),
        (child.classifier, donor.classifier),
        *zip(child.auxiliary, donor.auxiliary, strict=True),
    ]
    labels: dict[Hashable, Hashable] = {}
    branches: list[Part] = []
    for new, old in _paired_cells(donor, child):
        if old is None:
            pairs += [(part, None) for part in (*new.prepare, *new.branches)]
            continue
        blocks = align(new.blocks, old.blocks, first=2)
        labels |= {(new.kind, mine): (old.kind, theirs) for mine, theirs in enumerate(blocks)}
        pairs += zip(new.prepare, old.prepare, strict=True)
        pairs += _paired_branches(new, old, blocks)
        branches += new.branches
    return plan_transfer(pairs, labels, branches)


def _paired_cells(donor: Layout, child: Layout) -> Iterator[tuple[CellLayout, CellLayout | None]]:
    """Pair each child cell with a donor cell. Extra cells in a stage reuse the donor's last one."""
    stages: dict[tuple[int, str], list[CellLayout]] = {}
    for cell in donor.cells:
        stages.setdefault((cell.stage, cell.kind), []).append(cell)
    for cell in child.cells:
        left = stages.get((cell.stage, cell.kind))
        yield cell, None if not left else left.pop(0) if len(left) > 1 else left[0]


def _paired_branches(
    new: CellLayout, old: CellLayout, blocks: list[int]
) -> Iterator[tuple[Part, Part]]:
    sources = [0, 1, *(block + 2 for block in blocks)]

    def likeness(mine: int, theirs: int) -> int:
        my_op, my_source = new.blocks[mine // 2][mine % 2]
        their_op, their_source = old.blocks[theirs // 2][theirs % 2]
        same_form = alike(new.branches[mine].unit, old.branches[theirs].unit)
        return 2 * same_form + 2 * (my_op == their_op) + 3 * (sources[my_source] == their_source)

    for block, counterpart in enumerate(blocks):
        a, b, x, y = 2 * block, 2 * block + 1, 2 * counterpart, 2 * counterpart + 1
        if likeness(a, y) + likeness(b, x) > likeness(a, x) + likeness(b, y):
            x, y = y, x
        yield new.branches[a], old.branches[x]
        yield new.branches[b], old.branches[y]
