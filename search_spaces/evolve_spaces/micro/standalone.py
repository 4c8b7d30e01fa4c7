"""A micro network with no need of evolve. `--format python` copies all but this line."""

import torch
from torch import Tensor, nn
from torch.nn import functional

Blocks = list[tuple[tuple[str, int], tuple[str, int]]]
"""Each sums two (op, input) branches. Inputs 0 and 1 are the cell's, and j + 2 is block j."""


class FactorisedReduction(nn.Module):
    """Halves a map by two 1×1 convolutions, of which one is shifted by a pixel."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.even = nn.Conv2d(inputs, outputs // 2, 1, stride=2, bias=False)
        self.odd = nn.Conv2d(inputs, outputs - outputs // 2, 1, stride=2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        shifted = functional.pad(x, (0, 1, 0, 1))[:, :, 1:, 1:]
        return torch.cat([self.even(x), self.odd(shifted)], dim=1)


def projection(inputs: int, outputs: int, halve: bool) -> nn.Module:
    conv = (
        FactorisedReduction(inputs, outputs) if halve else nn.Conv2d(inputs, outputs, 1, bias=False)
    )
    return nn.Sequential(nn.ReLU(), conv, nn.BatchNorm2d(outputs))


def separable(width: int, kernel: int, stride: int, dilation: int = 1) -> list[nn.Module]:
    padding = dilation * (kernel // 2)
    depthwise = nn.Conv2d(width, width, kernel, stride, padding, dilation, width, bias=False)
    return [nn.ReLU(), depthwise, nn.Conv2d(width, width, 1, bias=False), nn.BatchNorm2d(width)]


def operation(name: str, width: int, stride: int) -> nn.Module:
    if name == "max_pool_3x3":
        return nn.MaxPool2d(3, stride, 1)
    if name == "avg_pool_3x3":
        return nn.AvgPool2d(3, stride, 1, count_include_pad=False)
    if name == "skip_connect":
        return nn.Identity() if stride == 1 else projection(width, width, halve=True)
    if name == "conv_7x1_1x7":
        across = nn.Conv2d(width, width, (1, 7), (1, stride), (0, 3), bias=False)
        down = nn.Conv2d(width, width, (7, 1), (stride, 1), (3, 0), bias=False)
        return nn.Sequential(nn.ReLU(), across, down, nn.BatchNorm2d(width))
    kernel = int(name[-1])
    if name.startswith("dil_conv"):
        return nn.Sequential(*separable(width, kernel, stride, dilation=2))
    return nn.Sequential(*separable(width, kernel, stride), *separable(width, kernel, 1))


class Cell(nn.Module):
    """Its output is the concatenation of the blocks that no other block reads."""

    def __init__(self, blocks: Blocks, prepare: list[nn.Module], width: int, stride: int) -> None:
        super().__init__()
        branches = [branch for block in blocks for branch in block]
        self.sources = [source for _, source in branches]
        self.outputs = [state for state in range(2, len(blocks) + 2) if state not in self.sources]
        self.prepare = nn.ModuleList(prepare)
        self.branches = nn.ModuleList(
            operation(name, width, stride if source < 2 else 1) for name, source in branches
        )

    def forward(self, before_last: Tensor, last: Tensor) -> Tensor:
        states = [self.prepare[0](before_last), self.prepare[1](last)]
        for index in range(0, len(self.branches), 2):
            left, right = (self.branches[n](states[self.sources[n]]) for n in (index, index + 1))
            states.append(left + right)
        return torch.cat([states[state] for state in self.outputs], dim=1)


class Network(nn.Module):
    """The cells a third and two thirds of the way up halve the map and double the width."""

    def __init__(
        self, normal: Blocks, reduction: Blocks, width: int, layers: int, colours: int, classes: int
    ) -> None:
        super().__init__()
        before_last = last = 3 * width
        conv = nn.Conv2d(colours, last, 3, padding=1, bias=False)
        self.stem = nn.Sequential(conv, nn.BatchNorm2d(last))
        self.cells = nn.ModuleList()
        reduced = False
        for index in range(layers):
            reduces = index in (layers // 3, 2 * layers // 3)
            blocks, stride = (reduction, 2) if reduces else (normal, 1)
            width *= stride
            prepare = [projection(before_last, width, reduced), projection(last, width, False)]
            self.cells.append(cell := Cell(blocks, prepare, width, stride))
            before_last, last, reduced = last, width * len(cell.outputs), reduces
        self.classifier = nn.Sequential(nn.Linear(last, classes))

    def forward(self, images: Tensor) -> Tensor:
        before_last = last = self.stem(images)
        for cell in self.cells:
            before_last, last = last, cell(before_last, last)
        logits: Tensor = self.classifier(last.mean(dim=(2, 3)))
        return logits
