"""A network as it is deployed, with the data's standardisation in front."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from evolve.core import DataInfo


class Standardised(nn.Module):
    """Standardises images with the training data's statistics, and then applies the network."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, data: DataInfo) -> None:
        super().__init__()
        self.network = network
        for name, values in (("mean", data.mean), ("std", data.std)):
            planes = torch.tensor(values).view(-1, 1, 1) / data.full_scale
            self.register_buffer(name, planes, persistent=False)

    def forward(self, inputs: Tensor) -> Any:
        return self.network((inputs - self.mean) / self.std if len(self.mean) else inputs)
