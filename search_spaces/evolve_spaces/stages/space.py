"""The stages search space: how a genome becomes a network, a cost and a drawing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from evolve.core import Categorical, DataInfo, Genome, NeuralSpace
from evolve.core.graph import Branch, Graph, Node
from evolve.core.source import Source
from evolve.core.transfer import Transfer
from evolve.errors import unknown
from evolve.settings import Settings
from evolve.settings.network import NetworkSettings
from evolve.settings.overrides import flat
from evolve_spaces.stages import designs, inheritance
from evolve_spaces.stages.genes import BLOCKS, EXPANDING, Architecture, Stage, declare, express
from evolve_spaces.stages.layout import Layout, lay_out
from evolve_spaces.stages.source import network_call

_UNUSED = flat({"network": NetworkSettings().model_dump(), "train.drop_path": 0.0})
"""The settings that only cell networks use, which this space refuses."""


class StagesSpace(NeuralSpace):
    """The search space of a stem and stages, each with its own block type, at any resolution."""

    genes: list[Categorical]
    unused: ClassVar[frozenset[str]] = frozenset(_UNUSED)
    fusable = True

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        self.genes = declare(data)

    def architecture(self, genome: Genome) -> Architecture:
        """Decode a genome into its resolution, and each stage's block, depth, width and size."""
        return express(genome, self.data)

    def layout(self, genome: Genome) -> Layout:
        """Describe the genome's network as plain data, from which cost and inheritance follow."""
        return lay_out(self.architecture(genome), self.data)

    def canonical(self, genome: Genome) -> Any:
        return self.architecture(genome)

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return self.layout(genome).cost()

    def build(self, genome: Genome) -> Any:
        return self.source(genome).build()

    def source(self, genome: Genome) -> Source:
        return Source("evolve_spaces.stages.network", network_call(self.layout(genome)))

    def transfer(self, donor: Genome, child: Genome) -> Transfer:
        return inheritance.transfer(self.layout(donor), self.layout(child))

    def ladders(self) -> list[list[Genome]]:
        ladders = [[design.genome(self.genes) for design in family] for family in designs.PORTFOLIO]
        return [sorted(ladder, key=lambda g: self.cost(g)["flops"]) for ladder in ladders]

    def parse(self, text: str) -> Genome:
        if text.lower() not in designs.NAMED:
            raise unknown("genome", text, designs.NAMED, ", or a JSON object of genes")
        return designs.NAMED[text.lower()].genome(self.genes)

    def describe(self, genome: Genome) -> list[dict[str, str]]:
        resolution, stride, stages = self.architecture(genome)
        layout, first = self.layout(genome), stages[0]
        rows = [
            ("input", "", "", _shape(self.data.channels, resolution)),
            ("stem", "plain 3×3", f"by {stride}" * (stride > 1), _shape(first.width, first.size)),
        ]
        for number, stage in enumerate(stages, start=1):
            if stage.depth:
                halving = stage.downsample * (stage.downsample != "none")
                shape = _shape(stage.width, stage.size)
                rows.append((f"stage {number}", _blocks(stage), halving, shape))
        if layout.head:
            rows.append(("head", "plain 1×1", "", _shape(layout.features.width, layout.head.size)))
        titles = ("part", "blocks", "downsampling", "output")
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def graphs(self, genome: Genome) -> list[Graph]:
        first, *rows = self.describe(genome)
        nodes = [Node(first["output"])]
        for place, row in enumerate(rows):
            family = next(n for n, block in enumerate(BLOCKS, start=1) if block in row["blocks"])
            op = row["blocks"] + ", pool" * (row["downsampling"] == "pool")
            nodes.append(Node(row["output"], (Branch((place,), op, family),)))
        return [Graph("Stages", tuple(nodes))]


def _blocks(stage: Stage) -> str:
    expansion = f" e{stage.expansion}" * (stage.block in EXPANDING)
    return f"{stage.depth} {stage.block} {stage.kernel}×{stage.kernel}{expansion}"


def _shape(channels: int, size: tuple[int, int]) -> str:
    return f"{channels}×{size[0]}×{size[1]}"
