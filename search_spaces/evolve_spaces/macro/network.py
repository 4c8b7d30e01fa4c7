"""The torch modules of a macro network."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve_spaces.macro.layout import OUTPUT, Layout, PhaseLayout
from evolve_spaces.parts.modules import build


class Phase(nn.Module):
    """A graph of 3×3 convolutions, in which several inputs are merged by a 1×1 convolution."""

    def __init__(self, layout: PhaseLayout) -> None:
        super().__init__()
        self.wiring = layout.wiring
        self.entry = build(layout.entry.unit)
        self.nodes = nn.ModuleDict({str(n): build(part.unit) for n, part in layout.nodes.items()})
        self.merges = nn.ModuleDict({str(n): build(part.unit) for n, part in layout.merges.items()})

    def forward(self, x: Tensor) -> Tensor:
        states: dict[int, Tensor] = {0: self.entry(x)}
        for node, sources in self.wiring.items():
            x = states[sources[0]]
            if len(sources) > 1:
                x = self.merges[str(node)](torch.cat([states[source] for source in sources], dim=1))
            states[node] = self.nodes[str(node)](x)
        return states[OUTPUT]


class MacroNetwork(nn.Module):
    """Phases with 2×2 max pooling between them, global average pooling and a linear layer."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.phases = nn.ModuleList(Phase(phase) for phase in layout.phases)
        self.classifier = build(layout.classifier.unit)

    def forward(self, x: Tensor) -> Tensor:
        for index, phase in enumerate(self.phases):
            x = phase(functional.max_pool2d(x, 2, ceil_mode=True) if index else x)
        logits: Tensor = self.classifier(x.mean(dim=(2, 3)))
        return logits
