"""The base class and default settings of the spaces of pretrained image and text models."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar, cast

import torch
from torch import nn

from evolve.core import Categorical, DataInfo, Genome, NeuralSpace
from evolve.core.config import ProblemSettings
from evolve.core.transfer import Transfer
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


class PublishedSpace(NeuralSpace):
    """A base class for spaces whose `model` gene chooses which published model to fine-tune."""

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

    @abstractmethod
    def read(self, name: str) -> Card:
        """Read the card (the config and preprocessing) of the model called `name`."""

    @classmethod
    @abstractmethod
    def network(
        cls, card: Card, settings: Settings, data: DataInfo, genome: Genome, published: bool = False
    ) -> nn.Module:
        """Build the genome's network, with published weights if asked, or else random ones."""

    def build(self, genome: Genome) -> nn.Module:
        return self.network(self.cards[genome["model"]], self.settings, self.data, genome)

    def published(self, genome: Genome) -> nn.Module:
        wanted = self.settings.pretrained.weights == "published"
        return self.network(self.cards[genome["model"]], self.settings, self.data, genome, wanted)

    def fetch(self) -> None:
        if self.settings.pretrained.weights == "published":
            for opener in self.openers():
                self.published(opener)

    def openers(self) -> Sequence[Genome]:
        return [{"model": name} for name in self.cards]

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
        return self.transfer(donor, child).coverage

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
