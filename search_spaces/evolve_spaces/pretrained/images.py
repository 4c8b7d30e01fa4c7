"""`--space pretrained`: published image models, each at several resolutions."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve.core import DataInfo, Genome, Ordered
from evolve.core.source import Call, Source
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve_spaces.module import count_cost
from evolve_spaces.pretrained.backbones import head_of, timm_model, timm_options, transformers_model
from evolve_spaces.pretrained.base import FINE_TUNING, PublishedSpace
from evolve_spaces.pretrained.cards import Card, read_card, with_preprocessing

_LR_WITH_BATCH_NORM = 5e-4
"""Such networks take, and need, some ten times a transformer's learning rate."""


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
        if images.device.type == "xla":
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
    def __init__(self, preprocessing: Preprocessing, backbone: Any) -> None:
        super().__init__()
        self.preprocessing, self.backbone = preprocessing, backbone

    def get_classifier(self) -> Any:
        head = self.backbone.get_classifier()
        return nn.ModuleList(head) if isinstance(head, tuple) else head

    def forward(self, images: Tensor) -> Any:
        return self.backbone(self.preprocessing(images))


class PretrainedSpace(PublishedSpace):
    """Genes for the model and its resolution. The recipe's genes are defaults of the settings."""

    example = "timm/resnet18.a1_in1k,facebook/dinov2-small"
    defaults: ClassVar[Mapping[str, Any]] = FINE_TUNING | {
        "data.max_size": 224,
        "genes.train.label_smoothing": [0.0, 0.1],
    }

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        if data.channels not in (1, 3):
            raise UsageError(
                f"Published models take grey or RGB images, and {data.name} has {data.channels} "
                "channels. Keep three of them, or use --space micro."
            )
        self._resolutions = sorted(set(settings.pretrained.resolutions))
        self.genes = [*self.genes, Ordered("resolution", self._resolutions)]
        self._costs: dict[tuple[str, int], dict[str, int]] = {}
        self._normed: set[str] = set()
        for name in self.cards:
            self._count_costs(name)

    def read(self, name: str) -> Card:
        return with_preprocessing(read_card(name))

    @classmethod
    def network(
        cls, card: Card, settings: Settings, data: DataInfo, genome: Genome, published: bool = False
    ) -> PretrainedNetwork:
        classes, resolution = len(data.classes), genome["resolution"]
        if card.library == "timm":
            backbone = timm_model(card, classes, resolution, published)
        else:
            traced = "tpu" in settings.stream
            backbone = Unwrapped(transformers_model(card, "Image", classes, published, traced))
        return PretrainedNetwork(Preprocessing(card, data, resolution), backbone)

    def _count_costs(self, name: str) -> None:
        """Count a model's cost at each resolution that it can take."""
        faults = []
        for resolution in self._resolutions:
            try:
                with torch.device("meta"):
                    backbone = self.build({"model": name, "resolution": resolution}).backbone
                self._costs[name, resolution] = count_cost(backbone, (3, resolution, resolution))  # type: ignore[arg-type]
            except (AssertionError, RuntimeError, ValueError) as error:
                faults.append(str(error).partition("\n")[0])
            else:
                if any(key.endswith("running_mean") for key in backbone.state_dict()):  # type: ignore[union-attr]
                    self._normed.add(name)
        if len(faults) == len(self._resolutions):
            raise UsageError(
                f"{name} takes none of the resolutions {self._resolutions} ({faults[-1]}). Add its "
                f"own, with --set pretrained.resolutions={self.cards[name].size}."
            )

    def source(self, genome: Genome) -> Source | None:
        card, resolution = self.cards[genome["model"]], genome["resolution"]
        if card.library != "timm":
            return None
        preprocessing = Preprocessing(card, self.data, resolution)
        arguments = {
            "architecture": card.config["architecture"],
            "options": timm_options(card, resolution) | {"num_classes": len(self.data.classes)},
            "resolution": resolution,
            "interpolation": card.interpolation,
            "scale": preprocessing.scale.flatten().tolist(),
            "shift": preprocessing.shift.flatten().tolist(),
        }
        return Source("evolve_spaces.pretrained.standalone", Call("Network", keywords=arguments))

    def valid(self, genome: Genome) -> bool:
        return (genome["model"], genome["resolution"]) in self._costs

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return self._costs[genome["model"], genome["resolution"]]

    def openers(self) -> Sequence[Genome]:
        """Each model, as near to its own resolution as the limits allow."""
        limits, openers = self.settings.limits().items(), []
        for name, card in self.cards.items():
            _, _, resolution = min(
                (any(cost[n] > top for n, top in limits), abs(resolution - card.size), resolution)
                for (model, resolution), cost in self._costs.items()
                if model == name
            )
            opener: Genome = {"model": name, "resolution": resolution}
            openers.append(
                opener | ({"train.lr": _LR_WITH_BATCH_NORM} if name in self._normed else {})
            )
        return openers
