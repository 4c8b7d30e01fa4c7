"""The modules of a micro network. Export copies this file, so it imports nothing of evolve."""

import torch
from torch import Tensor, nn
from torch.nn import functional

Blocks = list[tuple[tuple[str, int], tuple[str, int]]]
"""Each block sums two (op, input) branches. Inputs 0 and 1 are the cell's; j + 2 is block j."""


class FactorisedReduction(nn.Module):
    """Halves a map by two 1×1 convolutions, of which one is shifted by a pixel."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.even = nn.Conv2d(inputs, outputs // 2, 1, bias=False)
        self.odd = nn.Conv2d(inputs, outputs - outputs // 2, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        padded = functional.pad(x, (0, width % 2, 0, height % 2)) if height % 2 or width % 2 else x
        return torch.cat([self.even(x[:, :, ::2, ::2]), self.odd(padded[:, :, 1::2, 1::2])], dim=1)


def projection(inputs: int, outputs: int, halve: bool) -> nn.Sequential:
    """Make the layers that bring a map to `outputs` channels, and to half its size if asked."""
    conv = (
        FactorisedReduction(inputs, outputs) if halve else nn.Conv2d(inputs, outputs, 1, bias=False)
    )
    return nn.Sequential(nn.ReLU(), conv, nn.BatchNorm2d(outputs))


def separable(width: int, kernel: int, stride: int, dilation: int = 1) -> list[nn.Module]:
    padding = dilation * (kernel // 2)
    depthwise = nn.Conv2d(width, width, kernel, stride, padding, dilation, width, bias=False)
    return [nn.ReLU(), depthwise, nn.Conv2d(width, width, 1, bias=False), nn.BatchNorm2d(width)]


def operation(name: str, width: int, stride: int) -> nn.Sequential:
    if name == "max_pool_3x3":
        return nn.Sequential(nn.MaxPool2d(3, stride, 1))
    if name == "avg_pool_3x3":
        return nn.Sequential(nn.AvgPool2d(3, stride, 1, count_include_pad=False))
    if name == "skip_connect":
        return nn.Sequential() if stride == 1 else projection(width, width, halve=True)
    if name == "conv_7x1_1x7":
        across = nn.Conv2d(width, width, (1, 7), (1, stride), (0, 3), bias=False)
        down = nn.Conv2d(width, width, (7, 1), (stride, 1), (3, 0), bias=False)
        return nn.Sequential(nn.ReLU(), across, down, nn.BatchNorm2d(width))
    kernel = int(name[-1])
    if name.startswith("dil_conv"):
        return nn.Sequential(*separable(width, kernel, stride, dilation=2))
    return nn.Sequential(*separable(width, kernel, stride), *separable(width, kernel, 1))


def without_first_relu(layers: nn.Sequential) -> nn.Sequential:
    """Remove a leading ReLU, if there is one. The other layers keep their names."""
    if layers and isinstance(layers[0], nn.ReLU):
        delattr(layers, "0")
    return layers


class Cell(nn.Module):
    """A cell of blocks that each sum two branches. It concatenates those that no block reads.

    Both inputs have been through a ReLU. Branches that read one state share their first ReLU, and
    share their output if they apply the same pooling to it.
    """

    def __init__(
        self, blocks: Blocks, prepare: list[nn.Sequential], width: int, stride: int
    ) -> None:
        super().__init__()
        branches = [branch for block in blocks for branch in block]
        self.sources = [source for _, source in branches]
        self.outputs = [state for state in range(2, len(blocks) + 2) if state not in self.sources]
        ops = [operation(name, width, stride if source < 2 else 1) for name, source in branches]
        self.rectifies = [bool(op) and isinstance(op[0], nn.ReLU) for op in ops]
        self.same_as = [branches.index(b) if "pool" in b[0] else n for n, b in enumerate(branches)]
        self.prepare = nn.ModuleList(map(without_first_relu, prepare))
        self.branches = nn.ModuleList(map(without_first_relu, ops))

    def forward(self, before_last: Tensor, last: Tensor, masks: Tensor | None) -> Tensor:
        """Run the cell. `masks` has drop-path's factor for each branch and example."""
        states = [self.prepare[0](before_last), self.prepare[1](last)]
        rectified: dict[int, Tensor] = {}
        outputs: dict[int, Tensor] = {}

        def branch(index: int) -> Tensor:
            source, first = self.sources[index], self.same_as[index]
            if self.rectifies[index] and source not in rectified:
                rectified[source] = functional.relu(states[source])
            x = rectified[source] if self.rectifies[index] else states[source]
            if first == index:
                outputs[index] = self.branches[index](x)
            y = outputs[first]
            return y if masks is None or y is x else y * masks[index]  # identities are not dropped

        for index in range(0, len(self.sources), 2):
            states.append(branch(index) + branch(index + 1))
        return torch.cat([states[state] for state in self.outputs], dim=1)


class AuxiliaryHead(nn.Module):
    """A second classifier for training, two thirds of the way up. It shortens gradients' paths."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(inputs, 128, 1, bias=False), nn.BatchNorm2d(128), nn.ReLU()),
            *(nn.Conv2d(128, 768, 2, 2, bias=False), nn.BatchNorm2d(768), nn.ReLU()),
        )
        self.classifier = nn.Sequential(nn.Linear(768, classes))

    def forward(self, x: Tensor) -> Tensor:
        # This pools to 2×2 with a plain pool, because XLA has no adaptive one for odd sizes.
        height, width = max(x.shape[2], 2), max(x.shape[3], 2)
        x = functional.relu(x).expand(-1, -1, height, width)
        stride = (height // 2, width // 2)
        x = functional.avg_pool2d(x, (height - stride[0], width - stride[1]), stride)
        logits: Tensor = self.classifier(self.features(x).flatten(1))
        return logits


class Network(nn.Module):
    """A micro image classifier: a stack of cells, of which two halve the map's size.

    It gives logits and, while it trains with an auxiliary head, that head's logits too.
    """

    fast_depthwise = True  # lets a trainer on a CPU swap in faster depthwise convolutions
    keep: Tensor

    def __init__(
        self,
        normal: Blocks,
        reduction: Blocks,
        width: int,
        layers: int,
        colours: int,
        classes: int,
        auxiliary: bool = False,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        widths = [3 * width, 3 * width]
        conv = nn.Conv2d(colours, 3 * width, 3, padding=1, bias=False)
        self.stem = nn.Sequential(conv, nn.BatchNorm2d(3 * width))
        self.cells = nn.ModuleList()
        reduced, self.auxiliary_after = False, 2 * layers // 3
        for index in range(layers):
            reduces = index in (layers // 3, 2 * layers // 3)
            blocks, stride = (reduction, 2) if reduces else (normal, 1)
            width *= stride
            prepare = [projection(widths[-2], width, reduced), projection(widths[-1], width, False)]
            self.cells.append(cell := Cell(blocks, prepare, width, stride))
            widths.append(width * len(cell.outputs))
            reduced = reduces
        self.classifier = nn.Sequential(nn.Linear(widths[-1], classes))
        tapped = widths[2 + self.auxiliary_after]
        self.auxiliary = AuxiliaryHead(tapped, classes) if auxiliary else None
        self.drop_path, self.branch_grid = drop_path, (layers, 2 * len(reduction))
        # This is a tensor, because a changing Python number would make compilers start again.
        self.register_buffer("keep", torch.tensor([1.0 - drop_path]), persistent=False)

    def set_progress(self, share: float) -> None:
        """Raise the drop-path rate linearly with the share of the training that is done."""
        self.keep.copy_(torch.tensor([1.0 - self.drop_path * share]))

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        before_last = last = self.stem(images).relu()
        masks = auxiliary = None
        if self.training and self.drop_path:  # one draw for the whole network
            draws = torch.rand(*self.branch_grid, len(images), 1, 1, 1, device=images.device)
            masks = ((draws < self.keep) / self.keep).to(last.dtype)
        for index, cell in enumerate(self.cells):
            output = cell(before_last, last, None if masks is None else masks[index])
            before_last, last = last, output.relu() if index + 1 < len(self.cells) else output
            if self.training and self.auxiliary is not None and index == self.auxiliary_after:
                auxiliary = self.auxiliary(last)
        logits: Tensor = self.classifier(last.mean(dim=(2, 3)))
        return logits if auxiliary is None else (logits, auxiliary)
