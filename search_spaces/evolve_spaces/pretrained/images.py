"""`--space pretrained`: published image models, each at several resolutions and depths."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, cast

import torch

from evolve.core import DataInfo, Genome, Ordered
from evolve.core.config import ProblemSettings
from evolve.core.source import Call, Source
from evolve.core.variants import Variant
from evolve.errors import UsageError
from evolve.presets.table import PROBING_RATES
from evolve.settings import Settings
from evolve_spaces.pretrained.backbones import (
    Unwrapped,
    timm_model,
    timm_options,
    transformers_model,
)
from evolve_spaces.pretrained.base import FINE_TUNING, MISFITS, PublishedSpace
from evolve_spaces.pretrained.cards import Card, obtainable, read_card, with_preprocessing
from evolve_spaces.pretrained.cuts import block_names, count_costs
from evolve_spaces.pretrained.network import Network, Preprocessing

_LR_WITH_BATCH_NORM = 5e-4
"""The first learning rate for models with batch norms, some ten times a transformer's."""


class PretrainedSpace(PublishedSpace):
    """The search space of published image models, their resolution and how many blocks are kept.

    Genes for the training recipe come from the space's default settings.
    """

    example = "timm/resnet18.a1_in1k,facebook/dinov2-small"
    usual_models = (
        "timm/mobilenetv3_small_100.lamb_in1k",
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        "timm/efficientnet_b0.ra_in1k",
        "timm/resnet18.a1_in1k",
        "timm/vit_small_patch14_dinov2.lvd142m",
    )
    can_be_probed = True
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
        self._normed: set[str] = set()
        for name in self.cards:
            self._survey(name)
        self._add_depth_gene()

    @classmethod
    def supplied(cls, settings: ProblemSettings) -> Mapping[str, Any]:
        settings = cast(Settings, settings)
        if settings.models:
            return {}
        downloads = settings.pretrained.weights == "published"
        return {"models": obtainable(cls.usual_models) if downloads else cls.usual_models}

    def read(self, name: str) -> Card:
        return with_preprocessing(read_card(name))

    @classmethod
    def network(
        cls, card: Card, settings: Settings, data: DataInfo, genome: Genome, published: bool = False
    ) -> Network:
        classes, resolution, cuts = len(data.classes), genome["resolution"], {}
        if card.library == "timm":
            backbone = timm_model(card, classes, resolution, published)
            if "depth" in genome:
                cuts = _cuts(block_names(backbone), settings.pretrained.min_depth)
        else:
            traced = "tpu" in settings.stream
            backbone = Unwrapped(transformers_model(card, "Image", classes, published, traced))
        preprocessing = Preprocessing(**_preprocessing(card, data, resolution))
        return Network(preprocessing, backbone, classes, cuts.get(genome.get("depth", 0)), cuts)

    def _backbone(self, name: str, resolution: int) -> Any:
        with torch.device("meta"):
            return self.build({"model": name, "resolution": resolution}).backbone

    def _survey(self, name: str) -> None:
        """Count a model's cost at each resolution that it can take, and at each depth."""
        faults, cuts, backbone = [], None, None
        card, classes = self.cards[name], len(self.data.classes)
        for resolution in self._resolutions:
            try:
                if backbone is None or "img_size" in timm_options(card, resolution):
                    backbone = self._backbone(name, resolution)
                if cuts is None:
                    count_costs(backbone, [], resolution, classes)
                    cuts = self._usable_cuts(name, backbone, resolution)
                costs = count_costs(backbone, list(cuts.values()), resolution, classes)
            except MISFITS as error:
                faults.append(str(error).partition("\n")[0])
                continue
            for depth, cost in zip([*cuts, self._depths.get(name)], costs, strict=True):
                self._costs[Variant(name, resolution, depth)] = cost
            if any(key.endswith("running_mean") for key in backbone.state_dict()):
                self._normed.add(name)
        if len(faults) == len(self._resolutions):
            raise UsageError(
                f"{name} takes none of the resolutions {self._resolutions} ({faults[-1]}). Add its "
                f"own, with --set pretrained.resolutions={card.size}."
            )

    def _usable_cuts(self, name: str, backbone: Any, resolution: int) -> dict[int, str]:
        """Map each depth at which the model can be cut to the name of its last block.

        The map is empty unless the shortest cut model costs exactly what its blocks should.
        """
        share = self.settings.pretrained.min_depth
        if share == 1 or self.cards[name].library != "timm":
            return {}
        with suppress(*MISFITS):
            cuts = _cuts(blocks := block_names(backbone), share)
            expected = count_costs(backbone, [cuts[min(cuts)]], resolution, len(self.data.classes))
            with torch.device("meta"):
                shortest = self.build({"model": name, "resolution": resolution, "depth": min(cuts)})
            shortest.preprocessing = torch.nn.Identity()
            if count_costs(shortest, [], resolution, 0) == expected[:1]:
                self._depths[name] = len(blocks)
                return cuts
        return {}

    def source(self, genome: Genome) -> Source | None:
        card, resolution = self.cards[genome["model"]], genome["resolution"]
        if card.library != "timm":
            return None
        classes = len(self.data.classes)
        options = timm_options(card, resolution) | {"num_classes": classes}
        arguments = {
            "preprocessing": Call("Preprocessing", (), _preprocessing(card, self.data, resolution)),
            "backbone": Call("timm.create_model", (card.config["architecture"],), options),
            "classes": classes,
        }
        if genome.get("depth") != self._depths.get(card.name):
            blocks = block_names(self._backbone(card.name, resolution))
            arguments["last_block"] = blocks[genome["depth"] - 1]
        return Source("evolve_spaces.pretrained.network", Call("Network", keywords=arguments))

    def completed(self, genome: Genome) -> Genome:
        whole = self._depths.get(genome.get("model", ""))
        return genome if whole is None or "depth" in genome else genome | {"depth": whole}

    def variant_of(self, genome: Genome) -> Variant:
        return Variant(genome["model"], genome["resolution"], genome.get("depth"))

    def as_variant(self, genome: Genome, variant: Variant) -> Genome:
        changed = genome | variant._asdict()
        if variant.depth is None:
            del changed["depth"]
        return self.completed(changed)

    def probing_rate(self, model: str) -> float:
        return PROBING_RATES[model in self._normed]

    def openers(self) -> Sequence[Genome]:
        """Return the first genomes to try: each model uncut, near its native resolution."""
        limits, openers = self.settings.limits().items(), []
        for name, card in self.cards.items():
            _, _, resolution = min(
                (any(cost[n] > top for n, top in limits), abs(resolution - card.size), resolution)
                for (model, resolution, depth), cost in self._costs.items()
                if model == name and depth == self._depths.get(name)
            )
            opener = self.completed({"model": name, "resolution": resolution})
            openers.append(
                opener | ({"train.lr": _LR_WITH_BATCH_NORM} if name in self._normed else {})
            )
        return openers


def _preprocessing(card: Card, data: DataInfo, resolution: int) -> dict[str, Any]:
    """Compute the `Preprocessing` arguments that adapt the data's images to a published model."""
    scale, shift = torch.ones(3, device="cpu"), torch.zeros(3, device="cpu")
    if data.mean and data.values != "raw":  # raw values have no known range to map from
        statistics = (data.mean, data.std, card.mean, card.std)
        mean, std, their_mean, their_std = (torch.tensor(s, device="cpu") for s in statistics)
        scale, shift = std / 255 / their_std, (mean / 255 - their_mean) / their_std
    return {
        "size": (data.height, data.width),
        "resolution": resolution,
        "interpolation": card.interpolation,
        "scale": scale.tolist(),
        "shift": shift.tolist(),
        "bgr": bool(card.config.get("bgr")),
        "crop": data.resize == "crop",
    }


def _cuts(blocks: Sequence[str], share: float) -> dict[int, str]:
    return {n: blocks[n - 1] for n in range(math.ceil(share * len(blocks)) or 1, len(blocks))}
