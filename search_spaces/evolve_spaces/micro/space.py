"""The micro search space: its genes, and how a genome becomes a network."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from evolve.core import Categorical, DataInfo, Genome, NeuralSpace
from evolve.core.graph import Branch, Graph, Node
from evolve.core.source import Call, Source
from evolve.core.transfer import Transfer
from evolve.errors import unknown
from evolve.settings import Settings
from evolve_spaces.micro import designs, inheritance
from evolve_spaces.micro.cost import CostTable
from evolve_spaces.micro.layout import KINDS, Cell, Layout, lay_out, output_blocks
from evolve_spaces.micro.ops import OPS
from evolve_spaces.parts.graphs import canonical_graph
from evolve_spaces.parts.notation import parse_indices

NAMED = {
    "nsganet": "2,0,0,0 6,0,0,0 6,1,3,3 0,1,4,3 3,1,3,0  1,0,3,1 5,1,0,0 2,2,6,1 2,2,1,1 6,1,5,1",
    "nasnet": "4,1,3,0 4,0,3,0 1,1,2,0 1,0,1,0 3,1,2,1  4,1,7,0 0,1,7,0 1,1,4,0 2,3,1,2 3,2,0,1",
    "amoebanet": "1,0,0,1 3,0,4,2 3,0,1,3 3,1,2,1 2,0,1,1  1,0,3,1 0,0,7,2 7,0,1,1 0,0,0,1 8,0,3,5",
}
_OP_NUMBERS = {name: number for number, name in enumerate(OPS)}
_FAMILIES = {"skip": 0, "sep": 1, "dil": 2, "max": 3, "avg": 3, "conv": 4}
"""The colour group in which an op is drawn, by the first word of its name."""


def _genes(blocks: int, ops: tuple[str, ...]) -> list[Categorical]:
    return [
        gene
        for kind in KINDS
        for block in range(blocks)
        for side in (0, 1)
        for gene in (
            Categorical(f"{kind}.{block}.op{side}", ops),
            Categorical(f"{kind}.{block}.input{side}", range(block + 2)),
        )
    ]


class MicroSpace(NeuralSpace):
    """The search space of a normal and a reduction cell, whose blocks pick two ops and inputs."""

    settings: Settings
    fusable = True

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        network = settings.network
        for op in network.ops or ():
            if op not in OPS:
                raise unknown("op", op, OPS)
        self.genes = _genes(network.blocks, tuple(dict.fromkeys(network.ops or OPS)))
        self._names = [gene.name for gene in self.genes]
        self._costs: dict[Hashable, CostTable] = defaultdict(CostTable)

    def cells(self, genome: Genome) -> dict[str, Cell]:
        """Decode a genome into its `normal` and `reduction` cells."""
        values = iter([genome[name] for name in self._names])
        blocks = tuple(
            [
                ((_OP_NUMBERS[op0], input0), (_OP_NUMBERS[op1], input1))
                for op0, input0, op1, input1 in zip(values, values, values, values, strict=True)
            ]
        )
        return {"normal": blocks[: len(blocks) // 2], "reduction": blocks[len(blocks) // 2 :]}

    def layout(self, genome: Genome) -> Layout:
        """Describe the genome's network as plain data, from which cost and inheritance follow."""
        network = self.settings.network.with_genes("network", genome)
        return lay_out(
            self.cells(genome), network.init_channels, network.layers, self.data, network.auxiliary
        )

    def ladders(self) -> list[list[Genome]]:
        genes = _genes(5, OPS)
        light, paper = (
            parse_indices(text, genes) or {} for text in (designs.LIGHT, NAMED["nsganet"])
        )
        return [
            designs.sized(light, designs.LIGHT_SIZES),
            designs.sized(paper, designs.PAPER_SIZES),
        ]

    def _used_cells(self, genome: Genome) -> dict[str, Cell]:
        cells = self.cells(genome)
        if genome.get("network.layers", self.settings.network.layers) < 3:
            del cells["normal"]  # one or two layers are all reductions
        return cells

    def canonical(self, genome: Genome) -> Any:
        cells = self._used_cells(genome)
        return {kind: canonical_graph(cell, 2)[0] for kind, cell in cells.items()}

    def cost(self, genome: Genome) -> Mapping[str, float]:
        table = self._costs[genome.get("network.init_channels"), genome.get("network.layers")]
        return table.cost(self.cells(genome), lambda: self.layout(genome))

    def build(self, genome: Genome) -> Any:
        return self.source(genome).build(
            auxiliary=self.settings.network.auxiliary,
            drop_path=self.settings.train.with_genes("train", genome).drop_path,
        )

    def source(self, genome: Genome) -> Source:
        network = self.settings.network.with_genes("network", genome)
        arguments: dict[str, Any] = {
            kind: [tuple((OPS[op], source) for op, source in block) for block in cell]
            for kind, cell in self.cells(genome).items()
        }
        arguments |= {"width": network.init_channels, "layers": network.layers}
        arguments |= {"colours": self.data.channels, "classes": len(self.data.classes)}
        call = Call("Network", keywords=arguments)
        return Source("evolve_spaces.micro.network", call, omitted=("auxiliary.",))

    def transfer(self, donor: Genome, child: Genome) -> Transfer:
        return inheritance.transfer(self.layout(donor), self.layout(child))

    def parse(self, text: str) -> Genome:
        # The integers count all nine ops, even where the settings allow fewer.
        genes = _genes(self.settings.network.blocks, OPS)
        genome = parse_indices(NAMED.get(text.lower(), text), genes)
        if genome is None:
            raise unknown("genome", text, NAMED, f", or {len(genes)} integers")
        return genome

    def describe(self, genome: Genome) -> list[dict[str, str]]:
        def branch(op: int, source: int) -> str:
            origin = ("cell before last", "last cell")[source] if source < 2 else None
            return f"{OPS[op]}({origin or f'block {source - 2}'})"

        return [
            {
                "cell": kind,
                "block": str(number),
                "first branch": branch(*block[0]),
                "second branch": branch(*block[1]),
                "output": "yes" if number in output_blocks(cell) else "",
            }
            for kind, cell in self.cells(genome).items()
            for number, block in enumerate(cell)
        ]

    def graphs(self, genome: Genome) -> list[Graph]:
        return [_graph(kind, cell) for kind, cell in self._used_cells(genome).items()]


def _graph(kind: str, cell: Cell) -> Graph:
    def branch(op: int, source: int) -> Branch:
        return Branch((source,), OPS[op], _FAMILIES[OPS[op].partition("_")[0]])

    blocks = [Node(str(n), tuple(branch(*side) for side in block)) for n, block in enumerate(cell)]
    output = Node("concat", (Branch(tuple(block + 2 for block in output_blocks(cell))),))
    return Graph(f"{kind.title()} cell", (Node("cell −2"), Node("cell −1"), *blocks, output))
