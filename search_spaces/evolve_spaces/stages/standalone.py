"""A network of stages with no need of evolve. `--format python` copies all but this line."""

from torch import Tensor, nn
from torch.nn import functional


class ConvNorm(nn.Module):
    """A convolution, perhaps 2×2 max pooling, a batch norm, and perhaps a ReLU."""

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
        self.pool = nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity()
        self.norm = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU() if relu else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.relu(self.norm(self.pool(self.conv(x))))
        return y


class Block(nn.Module):
    """The branch's layers in order, plus any shortcut of the input, and perhaps a ReLU."""

    def __init__(
        self, shortcut: nn.Module | None = None, relu: bool = False, **branch: nn.Module
    ) -> None:
        super().__init__()
        self.branch, self.shortcut, self.relu = list(branch), shortcut, relu
        for name, layer in branch.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for name in self.branch:
            y = getattr(self, name)(y)
        if self.shortcut is not None:
            halved = y.shape[2:] != x.shape[2:]
            y = y + self.shortcut(functional.avg_pool2d(x, 2, ceil_mode=True) if halved else x)
        return y.relu() if self.relu else y


class Network(nn.Module):
    """Shrinks the images to its resolution, and averages the last map for the classifier."""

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

    def forward(self, x: Tensor) -> Tensor:
        factor = min(x.shape[2] // self.resolution[0], x.shape[3] // self.resolution[1])
        if factor > 1:
            x = functional.avg_pool2d(x, factor)
        if x.shape[2:] != self.resolution:
            x = functional.interpolate(x, self.resolution, mode="bilinear")
        logits: Tensor = self.classifier(self.head(self.stages(self.stem(x))).mean(dim=(2, 3)))
        return logits
