"""The modules of a network of stages. Export copies this file, so it imports nothing of evolve."""

from torch import Tensor, nn
from torch.nn import functional


class ConvNorm(nn.Sequential):
    """A convolution, perhaps 2×2 max pooling, a batch norm, and perhaps a ReLU.

    Pooling comes before the norm and the ReLU, which then have a quarter of the work.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        pool: bool = False,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, 1, groups, bias=False)
        if pool:
            self.pool = nn.MaxPool2d(2, ceil_mode=True)
        self.norm = nn.BatchNorm2d(outputs)
        if relu:
            self.relu = nn.ReLU(inplace=True)
        self.halves = pool or stride > 1


class Block(nn.Module):
    """Runs the branch's layers in order, adds any shortcut of the input, and may apply a ReLU."""

    def __init__(
        self, shortcut: nn.Module | None = None, relu: bool = False, **branch: ConvNorm
    ) -> None:
        super().__init__()
        for name, layer in branch.items():
            self.add_module(name, layer)
        self.branch, self.shortcut, self.relu = list(branch), shortcut, relu
        self.halves = any(layer.halves for layer in branch.values())

    def residual_form(self, x: Tensor) -> tuple[list[ConvNorm], Tensor | None, bool]:
        """Describe this block for fused kernels: its layers, its skip tensor and whether it has a
        ReLU.
        """
        skip = None
        if self.shortcut is not None:
            skip = self.shortcut(functional.avg_pool2d(x, 2, ceil_mode=True) if self.halves else x)
        return [getattr(self, name) for name in self.branch], skip, self.relu

    def forward(self, x: Tensor) -> Tensor:
        branch, skip, relu = self.residual_form(x)
        for layer in branch:
            x = layer(x)
        x = x if skip is None else x + skip
        return x.relu_() if relu else x


class Network(nn.Module):
    """An image classifier that resizes its input, runs a stem and stages, and pools for logits."""

    fast_depthwise = True  # lets a trainer on a CPU swap in faster depthwise convolutions

    def __init__(
        self,
        resolution: tuple[int, int],
        stem: nn.Module,
        stages: list[list[Block]],
        head: nn.Module,
        classifier: nn.Module,
    ) -> None:
        super().__init__()
        self.resolution, self.stem = resolution, stem
        self.stages = nn.Sequential(*(nn.Sequential(*blocks) for blocks in stages))
        self.head, self.classifier = head, classifier

    def get_classifier(self) -> nn.Module:
        """Give the last layer, which may be trained at a learning rate of its own."""
        return self.classifier

    def forward(self, x: Tensor) -> Tensor:
        # Averaging by the whole factor first keeps the interpolation from skipping pixels.
        factor = min(x.shape[2] // self.resolution[0], x.shape[3] // self.resolution[1])
        if factor > 1:
            x = functional.avg_pool2d(x, factor)
        if x.shape[2:] != self.resolution:
            x = functional.interpolate(x, self.resolution, mode="bilinear")
        logits: Tensor = self.classifier(self.head(self.stages(self.stem(x))).mean(dim=(2, 3)))
        return logits
