"""The base class and default settings of the spaces of pretrained image and text models."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, cast

import torch
from torch import nn

from evolve.core import Categorical, DataInfo, Genome, NeuralSpace, Ordered, When
from evolve.core.config import ProblemSettings
from evolve.core.transfer import Transfer
from evolve.core.variants import Variant
from evolve.errors import UsageError, unknown
from evolve.settings import Settings
from evolve_spaces.module import Tensors, transfer_by_name
from evolve_spaces.pretrained.cards import Card

FINE_TUNING: dict[str, Any] = {
    "trials": 40,
    "evolution.population": 8,
    "train.optimizer": "adamw",
    "train.epochs": 4,
    "train.batch_size": 32,
    "train.lr": 5e-5,
    "train.head_lr_scale": 10.0,
    "train.weight_decay": 0.01,
    "train.warmup": 0.1,
    "train.grad_clip": 1.0,
    "genes.train.lr": {"min": 1e-5, "max": 3e-3, "log": True},
    "genes.train.weight_decay": {"min": 1e-4, "max": 0.1, "log": True},
    "genes.train.frozen": [0.0, 0.25, 0.5, 0.75, 1.0],
}
MISFITS = (
    AssertionError,
    AttributeError,
    IndexError,
    KeyError,
    RuntimeError,
    TypeError,
    ValueError,
)
"""The exceptions that models raise when they cannot take an input's size or cannot be cut."""


class PublishedSpace(NeuralSpace):
    """A base class for spaces whose `model` gene chooses which published model to fine-tune.

    A subclass counts the cost of each variant that it offers: a model, an input size and a depth.
    """

    settings: Settings
    example: ClassVar[str]
    """An example value of --models, which error messages show."""
    usual_models: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        if not (models := settings.models or self.usual_models):
            raise UsageError(
                f"--space {settings.space} needs models, as in --models {self.example}."
            )
        self.cards = {name: self.read(name) for name in models}
        self.genes = [Categorical("model", list(self.cards))]
        self._costs: dict[Variant, dict[str, int]] = {}
        self._depths: dict[str, int] = {}
        """The number of blocks in each model that can be cut short."""

    def _add_depth_gene(self) -> None:
        if depths := sorted({variant.depth for variant in self._costs if variant.depth}):
            gene = Ordered("depth", depths, when=When("model", list(self._depths)))
            self.genes = [*self.genes, gene]

    @abstractmethod
    def read(self, name: str) -> Card:
        """Read the card (the config and preprocessing) of the model called `name`."""

    @classmethod
    @abstractmethod
    def network(
        cls, card: Card, settings: Settings, data: DataInfo, genome: Genome, published: bool = False
    ) -> nn.Module:
        """Build the genome's network, with published weights if asked, or else random ones."""

    @abstractmethod
    def variant_of(self, genome: Genome) -> Variant:
        """Say which model a genome uses, and how."""

    @abstractmethod
    def as_variant(self, genome: Genome, variant: Variant) -> Genome:
        """Give the genome that is this variant, and otherwise like the given one."""

    @abstractmethod
    def probing_rate(self, model: str) -> float:
        """Give the learning rate that suits a model after its head has been fitted."""

    def valid(self, genome: Genome) -> bool:
        return self.variant_of(self.completed(genome)) in self._costs

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return self._costs[self.variant_of(self.completed(genome))]

    def genomes(self) -> Iterator[Genome]:
        return (self.as_variant({}, variant) for variant in self._costs)

    def ladders(self) -> Sequence[Sequence[Genome]]:
        """List each model's genomes by rising FLOPs, with its `probing_rate`."""
        ladders = defaultdict(list)
        for genome in sorted(self.genomes(), key=lambda genome: self.cost(genome).get("flops", 0)):
            model = genome["model"]
            ladders[model].append(genome | {"train.lr": self.probing_rate(model)})
        return list(ladders.values())

    def build(self, genome: Genome) -> nn.Module:
        return self.network(self.cards[genome["model"]], self.settings, self.data, genome)

    def published(self, genome: Genome) -> nn.Module:
        wanted = self.settings.pretrained.weights == "published"
        return self.network(self.cards[genome["model"]], self.settings, self.data, genome, wanted)

    def fetch(self) -> None:
        if self.settings.pretrained.weights == "published":
            for opener in self.openers():
                self.published(opener)

    def blueprint(self, genome: Genome) -> Any:
        return asdict(self.cards[genome["model"]])

    @classmethod
    def rebuild(
        cls, settings: ProblemSettings, data: DataInfo, genome: Genome, blueprint: Any
    ) -> Any:
        return cls.network(Card(**blueprint), cast(Settings, settings), data, genome)

    def coverage(self, donor: Genome, child: Genome) -> float:
        if not self.settings.pretrained.inherit or donor["model"] != child["model"]:
            return 0.0
        if not self.valid(donor):  # a donor from another run, in a variant that this one lacks
            return self.transfer(donor, child).coverage
        return min(self.cost(donor)["params"] / self.cost(child)["params"], 1.0)

    def transfer(self, donor: Genome, child: Genome) -> Transfer:
        if donor["model"] != child["model"]:
            return Transfer()
        with torch.device("meta"):
            old, new = (Tensors.of(self.build(genome)) for genome in (donor, child))
        # Position embeddings for another resolution mean other places, so they stay as published.
        return transfer_by_name(old, new, resize=False)

    def parse(self, text: str) -> Genome:
        for opener in self.openers():
            if text in (opener["model"], opener["model"].rpartition("/")[2]):
                return {g.name: opener[g.name] for g in self.genes if g.name in opener}
        raise unknown("genome", text, self.cards, ", or a JSON object")
