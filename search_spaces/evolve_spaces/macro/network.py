"""The modules of a macro network. Export copies this file, so it imports nothing of evolve."""

import torch
from torch import Tensor, nn
from torch.nn import functional

Wiring = dict[int, tuple[int, ...]]
"""The nodes that each node reads. Node 0 is the phase's input, and node -1 its output."""


def conv(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)


class Phase(nn.Module):
    """A graph of 3×3 convolutions, in which several inputs are merged by a 1×1 convolution."""

    def __init__(self, wiring: Wiring, entry: nn.Module, width: int) -> None:
        super().__init__()
        self.wiring = wiring
        self.entry = nn.Sequential(entry)
        self.nodes, self.merges = nn.ModuleDict(), nn.ModuleDict()
        for node in wiring:
            body = [] if node == -1 else [conv(width, width, 3)]
            self.nodes[str(node)] = nn.Sequential(*body, nn.BatchNorm2d(width), nn.ReLU())
        for node, sources in wiring.items():
            if len(sources) > 1:
                self.merges[str(node)] = nn.Sequential(conv(len(sources) * width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        states: dict[int, Tensor] = {0: self.entry(x)}
        for node, sources in self.wiring.items():
            x = states[sources[0]]
            if len(sources) > 1:
                x = self.merges[str(node)](torch.cat([states[source] for source in sources], dim=1))
            states[node] = self.nodes[str(node)](x)
        return states[-1]


class Network(nn.Module):
    """A macro image classifier: phases that each double the channels and halve the map's size."""

    def __init__(self, phases: list[Wiring], width: int, colours: int, classes: int) -> None:
        super().__init__()
        self.phases = nn.ModuleList([Phase(phases[0], conv(colours, width, 3), width)])
        for wiring in phases[1:]:
            self.phases.append(Phase(wiring, conv(width, 2 * width, 1), 2 * width))
            width *= 2
        self.classifier = nn.Sequential(nn.Linear(width, classes))

    def forward(self, x: Tensor) -> Tensor:
        for index, phase in enumerate(self.phases):
            x = phase(functional.max_pool2d(x, 2, ceil_mode=True) if index else x)
        logits: Tensor = self.classifier(x.mean(dim=(2, 3)))
        return logits
