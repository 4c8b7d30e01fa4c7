"""A timm model with no need of evolve. `--format python` copies all but this line."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional


def pooled(output: Any, model: nn.Module) -> Tensor:
    """A block's output as one vector an image: a map's mean, or the first token and the mean."""
    maps: Tensor = output[0] if isinstance(output, tuple) else output
    if maps.dim() == 3:
        tokens = functional.layer_norm(maps, [int(maps.shape[-1])])
        return torch.cat([tokens[:, 0], tokens.mean(dim=1)], dim=1)
    return maps.mean(dim=(1, 2) if getattr(model, "output_fmt", "") == "NHWC" else (2, 3))


def cut(model: Any, block: str, resolution: int, classes: int) -> nn.Linear:
    """Remove all that follows a block of a timm model, and give a head for what is left."""
    parent = model
    for part in block.split("."):
        names = [name for name, _ in parent.named_children()]
        for later in reversed(names[names.index(part) + 1 :]):
            if isinstance(parent, nn.Sequential | nn.ModuleList):
                delattr(parent, later)
            else:
                setattr(parent, later, nn.Identity())
        parent = getattr(parent, part)
    with torch.no_grad():
        output = model.eval().forward_features(torch.zeros(1, 3, resolution, resolution))
    return nn.Linear(pooled(output, model.train()).shape[1], classes)


def classify(backbone: Any, head: nn.Module | None, images: Tensor) -> Any:
    if head is None:
        return backbone(images)
    return head(pooled(backbone.forward_features(images), backbone))


class Network(nn.Module):
    """Resizes each image's central square, and moves it to the statistics that timm expects."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        architecture: str,
        options: dict[str, Any],
        resolution: int,
        interpolation: str,
        scale: list[float],
        shift: list[float],
        last_block: str | None = None,
    ) -> None:
        super().__init__()
        self.backbone = timm.create_model(architecture, **options)
        classes = options["num_classes"]
        self.head = cut(self.backbone, last_block, resolution, classes) if last_block else None
        self.resolution, self.interpolation = resolution, interpolation
        self.register_buffer("scale", torch.tensor(scale).view(-1, 1, 1), persistent=False)
        self.register_buffer("shift", torch.tensor(shift).view(-1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        side = min(x.shape[2:])
        top, left = (x.shape[2] - side) // 2, (x.shape[3] - side) // 2
        x = x[:, :, top : top + side, left : left + side]
        x = functional.interpolate(x, self.resolution, mode=self.interpolation, antialias=True)
        logits: Tensor = classify(self.backbone, self.head, x * self.scale + self.shift)
        return logits
