"""A timm model with no need of evolve. `--format python` copies all but this line."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional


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
    ) -> None:
        super().__init__()
        self.backbone = timm.create_model(architecture, **options)
        self.resolution, self.interpolation = resolution, interpolation
        self.register_buffer("scale", torch.tensor(scale).view(-1, 1, 1), persistent=False)
        self.register_buffer("shift", torch.tensor(shift).view(-1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        side = min(x.shape[2:])
        top, left = (x.shape[2] - side) // 2, (x.shape[3] - side) // 2
        x = x[:, :, top : top + side, left : left + side]
        x = functional.interpolate(x, self.resolution, mode=self.interpolation, antialias=True)
        logits: Tensor = self.backbone(x * self.scale + self.shift)
        return logits
