"""A published image model behind its own preprocessing."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve.core import DataInfo
from evolve_spaces.pretrained.backbones import head_of
from evolve_spaces.pretrained.cards import Card
from evolve_spaces.pretrained.standalone import classify, pooled


def _resampling(length: int, side: int, resolution: int, mode: str) -> Tensor:
    """The matrix that takes the central `side` of `length` pixels to `resolution`."""
    pixels = torch.eye(length, device="cpu")[:, (length - side) // 2 :][None, None, :, :side]
    return functional.interpolate(pixels, (length, resolution), mode=mode, antialias=True)[0, 0]


class Preprocessing(nn.Module):
    """From the data set's standardised images to what a published model expects.

    Resizing is two matrix products, which every device and ONNX compute alike.
    """

    scale: Tensor
    shift: Tensor
    down: Tensor
    across: Tensor

    def __init__(self, card: Card, data: DataInfo, resolution: int) -> None:
        super().__init__()

        def planes(values: Sequence[float]) -> Tensor:
            return torch.tensor(values, device="cpu").view(-1, 1, 1)

        scale, shift = planes([1.0] * 3), planes([0.0] * 3)
        self.bgr = bool(card.config.get("bgr"))
        if data.mean and data.values != "raw":  # raw values have no known range to map from
            mean, std = planes(data.mean) / 255, planes(data.std) / 255
            scale, shift = std / planes(card.std), (mean - planes(card.mean)) / planes(card.std)
        self.resizes = (data.height, data.width) != (resolution, resolution)
        side = min(data.height, data.width)
        constants = {
            "scale": scale,
            "shift": shift,
            "down": _resampling(data.height, side, resolution, card.interpolation).T.contiguous(),
            "across": _resampling(data.width, side, resolution, card.interpolation),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.resizes:
            images = self.down @ images @ self.across
        images = images * self.scale + self.shift  # which also makes three channels of one
        images = images.flip(1) if self.bgr else images
        if images.device.type == "xla" or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return images
        return images.contiguous(memory_format=torch.channels_last)


class Unwrapped(nn.Module):
    """A transformers image classifier that takes any resolution and gives plain logits."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        flexible = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if flexible else {}

    def get_classifier(self) -> nn.Module:
        return head_of(self.model)

    def forward(self, images: Tensor) -> Any:
        return self.model(pixel_values=images, **self.options).logits


class PretrainedNetwork(nn.Module):
    def __init__(
        self, preprocessing: Preprocessing, backbone: Any, classes: int, cuts: dict[int, str]
    ) -> None:
        """`cuts` names the block at each lesser depth that the space has."""
        super().__init__()
        self.preprocessing, self.backbone = preprocessing, backbone
        self.head: nn.Module | None = None
        """In place of the backbone's own, once that has been cut."""
        self._classes, self._cuts = classes, cuts

    def heads(self) -> list[nn.Module]:
        layers = (
            m for m in self.get_classifier().modules() if isinstance(m, nn.Linear | nn.Conv2d)
        )
        return [m for m in layers if len(m.weight) == self._classes and m.bias is not None]

    def cuts(self) -> dict[int, nn.Module]:
        return {depth: self.backbone.get_submodule(name) for depth, name in self._cuts.items()}

    def pool(self, output: Any) -> Tensor:
        return pooled(output, self.backbone)

    def get_classifier(self) -> Any:
        head = self.head or self.backbone.get_classifier()
        return nn.ModuleList(head) if isinstance(head, tuple) else head

    def forward(self, images: Tensor) -> Any:
        return classify(self.backbone, self.head, self.preprocessing(images))
