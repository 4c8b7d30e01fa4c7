"""The torch modules of a micro network."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve_spaces.micro.layout import CellLayout, Layout
from evolve_spaces.parts.layers import Part, Pool, Relu
from evolve_spaces.parts.modules import build


class Cell(nn.Module):
    """Blocks that each sum two branches. Those that no other block reads are concatenated.

    With `rectified`, its inputs come after a ReLU, which the two cells that read one can share.
    """

    def __init__(self, layout: CellLayout, rectified: bool = False) -> None:
        super().__init__()
        self.sources = [source for block in layout.blocks for _, source in block]
        self.outputs = layout.outputs
        # Most ops begin with a ReLU. It is taken out, so that branches with one input share it.
        self.rectifies = [part.unit.layers[:1] == (Relu(),) for part in layout.branches]
        self.prepare = nn.ModuleList(build(part.unit, skip=rectified) for part in layout.prepare)
        self.branches = nn.ModuleList(
            build(part.unit, skip=rectifies)
            for part, rectifies in zip(layout.branches, self.rectifies, strict=True)
        )
        # Two branches that pool one state alike, and so have no weights, give the same output.
        keys = [
            (part.unit, source) if isinstance(next(iter(part.unit.layers), None), Pool) else number
            for number, (part, source) in enumerate(zip(layout.branches, self.sources, strict=True))
        ]
        self.same_as = [keys.index(key) for key in keys]

    def forward(self, before_last: Tensor, last: Tensor, masks: Tensor | None) -> Tensor:
        """`masks` has drop-path's factor for each branch and example."""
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
            return y if masks is None or y is x else y * masks[index]  # it spares identities

        for index in range(0, len(self.sources), 2):
            states.append(branch(index) + branch(index + 1))
        return torch.cat([states[block + 2] for block in self.outputs], dim=1)


class AuxiliaryHead(nn.Module):
    """A second classifier two thirds of the way up, which shortens the gradient's path."""

    def __init__(self, features: Part, classifier: Part) -> None:
        super().__init__()
        self.features = build(features.unit)
        self.classifier = build(classifier.unit)

    def forward(self, x: Tensor) -> Tensor:
        # A plain pool to 2×2: XLA has no adaptive one for odd sizes.
        height, width = max(x.shape[2], 2), max(x.shape[3], 2)
        x = functional.relu(x).expand(-1, -1, height, width)
        stride = (height // 2, width // 2)
        x = functional.avg_pool2d(x, (height - stride[0], width - stride[1]), stride)
        logits: Tensor = self.classifier(self.features(x).flatten(1))
        return logits


class MicroNetwork(nn.Module):
    """Gives logits and, while training with an auxiliary head, that head's logits too."""

    keep: Tensor

    def __init__(self, layout: Layout, drop_path: float = 0.0) -> None:
        super().__init__()
        self.stem = build(layout.stem.unit)
        self.cells = nn.ModuleList(Cell(cell, rectified=True) for cell in layout.cells)
        self.classifier = build(layout.classifier.unit)
        self.auxiliary = AuxiliaryHead(*layout.auxiliary) if layout.auxiliary else None
        self.auxiliary_after = layout.auxiliary_after
        self.drop_path = drop_path
        self.branch_grid = len(layout.cells), len(layout.cells[0].branches)
        # A tensor, because a changing Python number would make compilers start again.
        self.register_buffer("keep", torch.tensor([1.0 - drop_path]), persistent=False)

    def set_progress(self, share: float) -> None:
        """Raise the drop-path rate linearly over the training."""
        self.keep.copy_(torch.tensor([1.0 - self.drop_path * share]))

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        before_last = last = self.stem(images).relu()
        masks = auxiliary = None
        if self.training and self.drop_path:  # one draw for the whole network
            draws = torch.rand(*self.branch_grid, len(images), 1, 1, 1, device=images.device)
            masks = ((draws < self.keep) / self.keep).to(last.dtype)
        for index, cell in enumerate(self.cells):
            before_last, last = (
                last,
                cell(before_last, last, None if masks is None else masks[index]),
            )
            if index + 1 < len(self.cells):
                last = last.relu()
            if self.training and self.auxiliary is not None and index == self.auxiliary_after:
                auxiliary = self.auxiliary(last)
        logits: Tensor = self.classifier(last.mean(dim=(2, 3)))
        return logits if auxiliary is None else (logits, auxiliary)
