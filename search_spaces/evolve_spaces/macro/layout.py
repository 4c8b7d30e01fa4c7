"""Describe a macro network's layers as plain data, without torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from evolve.core import DataInfo
from evolve_spaces.parts.graphs import Node
from evolve_spaces.parts.layers import Conv, Linear, Norm, Pair, Part, Relu, shrink, unit

PHASES = 3
OUTPUT = -1
"""The node number that stands for a phase's output. Node 0 is the phase's input."""


class Phase(NamedTuple):
    """The graph of one phase: which nodes each node reads, and whether it has a shortcut."""

    reads: tuple[tuple[int, ...], ...]
    """The earlier nodes that each node reads, for nodes 1, 2, ... in order."""
    joined: bool

    def graph(self) -> tuple[Node, ...]:
        """Return the edges between nodes, in the form that `canonical_graph` takes."""
        return tuple(tuple((0, source) for source in sources) for sources in self.reads)

    def wiring(self) -> dict[int, tuple[int, ...]]:
        """Map each connected node, and finally OUTPUT, to the nodes that it reads."""
        read = {source for sources in self.reads for source in sources}
        inputs = {
            node: sources or (0,)
            for node, sources in enumerate(self.reads, start=1)
            if sources or node in read
        }
        ends = tuple(node for node in inputs if node not in read)
        return inputs | {OUTPUT: (0, *ends) if self.joined or not ends else ends}


class PhaseLayout(NamedTuple):
    genes: Phase
    wiring: dict[int, tuple[int, ...]]
    width: int
    entry: Part
    nodes: dict[int, Part]
    """The layers of each node. OUTPUT has only the closing batch norm and ReLU."""
    merges: dict[int, Part]
    """The 1×1 convolution that merges the inputs of each node that has several."""


@dataclass(frozen=True)
class Layout:
    phases: list[PhaseLayout]
    classifier: Part

    def parts(self) -> Iterator[Part]:
        for phase in self.phases:
            yield from (phase.entry, *phase.nodes.values(), *phase.merges.values())
        yield self.classifier


def lay_out(phases: list[Phase], channels: int, data: DataInfo) -> Layout:
    """Describe a macro network. Each phase doubles the channels and halves the map's size."""
    size, inputs = (data.height, data.width), data.channels
    laid_out = []
    for index, phase in enumerate(phases):
        laid_out.append(_lay_out_phase(index, phase, inputs, channels << index, size))
        size, inputs = shrink(size), channels << index
    return Layout(laid_out, Part("classifier", unit(Linear(inputs, len(data.classes))), (1, 1)))


def _lay_out_phase(index: int, phase: Phase, inputs: int, width: int, size: Pair) -> PhaseLayout:
    name, wiring = f"phases.{index}", phase.wiring()
    entry = Part(f"{name}.entry", unit(Conv(inputs, width, (1, 1) if index else (3, 3))), size)
    closing = unit(Norm(width), Relu())
    body = unit(Conv(width, width, (3, 3)), *closing.layers)
    nodes = {
        node: Part(f"{name}.nodes.{node}", closing if node == OUTPUT else body, size)
        for node in wiring
    }
    merges = {
        node: Part(
            f"{name}.merges.{node}",
            unit(Conv(width * len(sources), width)),
            size,
            tuple(((index, source), width) for source in sources),
        )
        for node, sources in wiring.items()
        if len(sources) > 1
    }
    return PhaseLayout(phase, wiring, width, entry, nodes, merges)
