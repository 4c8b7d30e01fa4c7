"""The torch modules of a network of stages."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from evolve_spaces.parts.depthwise import DepthwiseConv
from evolve_spaces.parts.layers import Pair
from evolve_spaces.stages import layout as plain


class ConvNorm(nn.Sequential):
    """A convolution, perhaps 2×2 max pooling, a batch norm, and perhaps a ReLU.

    Pooling comes before the norm and the ReLU, which then have a quarter of the work.
    """

    def __init__(self, conv: plain.Conv) -> None:
        super().__init__()
        inputs, outputs = conv.inputs.width, conv.outputs.width
        kind, groups = (DepthwiseConv, inputs) if conv.depthwise else (nn.Conv2d, 1)
        self.conv = kind(
            inputs, outputs, conv.kernel, conv.stride, conv.kernel // 2, groups=groups, bias=False
        )
        if conv.pool:
            self.pool = nn.MaxPool2d(2, ceil_mode=True)
        self.norm = nn.BatchNorm2d(outputs)
        if conv.relu:
            self.relu = nn.ReLU(inplace=True)


class Block(nn.Module):
    """The branch's layers in order, plus any shortcut of the input, and perhaps a ReLU."""

    def __init__(self, block: plain.Block) -> None:
        super().__init__()
        self.roles = [conv.name.rpartition(".")[2] for conv in block.branch]
        for role, conv in zip(self.roles, block.branch, strict=True):
            self.add_module(role, ConvNorm(conv))
        self.shortcut = ConvNorm(block.shortcut) if block.shortcut else None
        self.halves = block.branch[0].pool or block.branch[0].stride > 1
        self.skip, self.relu = block.skip, block.relu

    def residual_form(self, x: Tensor) -> tuple[list[ConvNorm], Tensor | None, bool]:
        """Give the layers to run on `x`, what to add to their output, and whether to rectify."""
        skip = x if self.skip else None
        if self.shortcut is not None:
            skip = self.shortcut(functional.avg_pool2d(x, 2, ceil_mode=True) if self.halves else x)
        return [getattr(self, role) for role in self.roles], skip, self.relu

    def forward(self, x: Tensor) -> Tensor:
        branch, skip, relu = self.residual_form(x)
        for layer in branch:
            x = layer(x)
        x = x if skip is None else x + skip
        return x.relu_() if relu else x


class StagesNetwork(nn.Module):
    """Takes images of the data's own size, and shrinks them to its resolution itself."""

    def __init__(self, layout: plain.Layout) -> None:
        super().__init__()
        self.resolution = layout.resolution
        self.stem = ConvNorm(layout.stem)
        self.stages = nn.Sequential(*(nn.Sequential(*map(Block, s)) for s in layout.stages))
        self.head = ConvNorm(layout.head) if layout.head else nn.Identity()
        self.classifier = nn.Linear(layout.features.width, layout.classes)

    def get_classifier(self) -> nn.Module:
        """What `train.head_lr_scale` applies to."""
        return self.classifier

    def forward(self, images: Tensor) -> Tensor:
        maps = self.head(self.stages(self.stem(_resized(images, self.resolution))))
        logits: Tensor = self.classifier(maps.mean(dim=(2, 3)))
        return logits


def _resized(images: Tensor, size: Pair) -> Tensor:
    """Averaging by the whole factor first keeps the interpolation from skipping pixels."""
    factor = min(images.shape[2] // size[0], images.shape[3] // size[1])
    if factor > 1:
        images = functional.avg_pool2d(images, factor)
    if images.shape[2:] != size:
        images = functional.interpolate(images, size, mode="bilinear")
    return images
