"""The macro search space: its genes, and how a genome becomes a network."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from evolve.core import Categorical, DataInfo, Genome, NeuralSpace
from evolve.core.graph import Branch, Graph, Node
from evolve.core.source import Call, Source
from evolve.core.transfer import Span, Transfer
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve_spaces.macro.layout import OUTPUT, PHASES, Layout, Phase, lay_out
from evolve_spaces.parts.graphs import align, canonical_graph
from evolve_spaces.parts.layers import Part, total_cost
from evolve_spaces.parts.matching import plan_transfer
from evolve_spaces.parts.notation import parse_indices


class MacroSpace(NeuralSpace):
    """The search space of three-phase networks. Each gene is a bit for one edge or shortcut."""

    genes: list[Categorical]
    settings: Settings
    fusable = True

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        if "network.layers" in settings.genes:
            raise UsageError(
                "The macro space has no layers to search: its depth is in its own genes. "
                "Remove the gene network.layers."
            )
        self._nodes = range(1, settings.network.nodes + 1)
        edges = [f"edge_{node}_{source}" for node in self._nodes for source in range(1, node)]
        self.genes = [
            Categorical(f"phase{phase}.{bit}", (0, 1))
            for phase in range(PHASES)
            for bit in (*edges, "join")
        ]

    def phases(self, genome: Genome) -> list[Phase]:
        """Decode a genome into the graphs of its three phases."""
        return [
            Phase(
                tuple(
                    tuple(s for s in range(1, node) if genome[f"phase{phase}.edge_{node}_{s}"])
                    for node in self._nodes
                ),
                bool(genome[f"phase{phase}.join"]),
            )
            for phase in range(PHASES)
        ]

    def layout(self, genome: Genome) -> Layout:
        """Describe the genome's network as plain data, from which cost and inheritance follow."""
        channels = self.settings.network.with_genes("network", genome).init_channels
        return lay_out(self.phases(genome), channels, self.data)

    def ladders(self) -> list[list[Genome]]:
        def chain(nodes: int) -> Genome:
            bits = {"join", *(f"edge_{node}_{node - 1}" for node in range(2, nodes + 1))}
            return {gene.name: int(gene.name.partition(".")[2] in bits) for gene in self.genes}

        widths = (2, 4, 8, 16, 24, 32, 48, 64)
        return [[chain(n) | {"network.init_channels": w} for w in widths] for n in (2, 4)]

    def canonical(self, genome: Genome) -> Any:
        # Without edges the input is the output anyway, so the join bit means nothing.
        return [
            [canonical_graph(phase.graph(), 1)[0], phase.joined and any(phase.reads)]
            for phase in self.phases(genome)
        ]

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return total_cost(self.layout(genome).parts())

    def build(self, genome: Genome) -> Any:
        return self.source(genome).build()

    def source(self, genome: Genome) -> Source:
        phases = self.layout(genome).phases
        arguments = {"phases": [phase.wiring for phase in phases], "width": phases[0].width}
        arguments |= {"colours": self.data.channels, "classes": len(self.data.classes)}
        return Source("evolve_spaces.macro.network", Call("Network", keywords=arguments))

    def transfer(self, donor: Genome, child: Genome) -> Transfer:
        return _transfer(self.layout(donor), self.layout(child))

    def parse(self, text: str) -> Genome:
        spaced = " ".join(re.findall("[01]", text)) if re.fullmatch(r"[01\s,-]+", text) else text
        genome = parse_indices(spaced, self.genes)
        if genome is None:
            raise UsageError(
                f"Unknown genome {text!r}. Write a macro genome as {len(self.genes)} bits, "
                "such as 1-01-001-1 for each phase of four nodes."
            )
        return genome

    def describe(self, genome: Genome) -> list[dict[str, str]]:
        return [
            {
                "phase": str(index),
                "node": "output" if node == OUTPUT else str(node),
                "reads": ", ".join(f"node {source}" if source else "input" for source in sources),
            }
            for index, phase in enumerate(self.phases(genome))
            for node, sources in phase.wiring().items()
        ]

    def graphs(self, genome: Genome) -> list[Graph]:
        return [_graph(index, phase) for index, phase in enumerate(self.phases(genome))]


def _graph(index: int, phase: Phase) -> Graph:
    wiring = phase.wiring()
    order, nodes = [0, *wiring], [Node("input")]
    for node, sources in wiring.items():
        read = tuple(map(order.index, sources))
        if node == OUTPUT:
            nodes.append(Node("output", (Branch(read),)))
        else:
            nodes.append(Node(str(node), (Branch(read, "conv_3x3", 1),)))
    return Graph(f"Phase {index}", tuple(nodes))


def _transfer(donor: Layout, child: Layout) -> Transfer:
    """Plan which donor weights a macro child copies, by pairing the nodes of each phase.

    A node that gains a second input starts by passing on only its first.
    """
    pairs: list[tuple[Part, Part | None]] = [(child.classifier, donor.classifier)]
    labels: dict[Hashable, Hashable] = {}
    identities = {}
    for index, (new, old) in enumerate(zip(child.phases, donor.phases, strict=True)):
        aligned = align(new.genes.graph(), old.genes.graph(), first=1)
        theirs = {0: 0, OUTPUT: OUTPUT} | {n + 1: other + 1 for n, other in enumerate(aligned)}
        labels |= {(index, node): (index, other) for node, other in theirs.items()}
        pairs.append((new.entry, old.entry))
        pairs += [(part, old.nodes.get(theirs[node])) for node, part in new.nodes.items()]
        for node, part in new.merges.items():
            pairs.append((part, old.merges.get(theirs[node])))
            for place, source in enumerate(new.wiring[node]):
                if old.wiring.get(theirs[node]) == (theirs[source],):
                    identities[f"{part.name}.0.weight"] = Span(0, place * new.width, new.width)
    return replace(plan_transfer(pairs, labels), identities=identities)
