"""`--space text`: published Hugging Face text models, each at several lengths and depths."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from evolve.core import DataInfo, Genome, Ordered
from evolve.core.variants import Variant
from evolve.errors import UsageError
from evolve.presets.table import TEXT_RATES
from evolve.settings import Settings
from evolve_spaces.flops import FlopCounter
from evolve_spaces.pretrained.backbones import transformers_model
from evolve_spaces.pretrained.base import FINE_TUNING, MISFITS, PublishedSpace
from evolve_spaces.pretrained.cards import FETCH_ERRORS, Card, cached_file, cannot_fetch, read_card
from evolve_spaces.pretrained.text_network import TextNetwork, layers_of

_NARROW = 512
"""Models of up to this hidden size, such as MiniLM, are fine-tuned at the higher rate."""


class TextSpace(PublishedSpace):
    """The search space of published text models, their tokens and how many layers they keep.

    FLOPs are for one text that fills the genome's length.
    """

    inputs = "text"
    example = "distilbert/distilbert-base-uncased"
    can_be_probed = True
    unused: ClassVar[frozenset[str]] = frozenset({"pretrained.resolutions"})
    defaults: ClassVar[Mapping[str, Any]] = FINE_TUNING | {
        "trials": 20,
        "train.epochs": 3,
        "genes.train.lr": {"min": 5e-6, "max": 2e-4, "log": True},
    }

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        most, shorter = settings.pretrained.max_length, settings.pretrained.lengths
        self._lengths = sorted({most, *(length for length in shorter if length < most)})
        if len(self._lengths) > 1:
            self.genes = [*self.genes, Ordered("length", self._lengths)]
        self._narrow: set[str] = set()
        for name in self.cards:
            self._survey(name)
        self._add_depth_gene()

    def _survey(self, name: str) -> None:
        """Count a model's cost at each length, and at each depth if it can be cut short."""
        with torch.device("meta"):
            model: Any = self.build({"model": name})
        if model.model.config.hidden_size <= _NARROW:
            self._narrow.add(name)
        depth = len(layers_of(model.model)) if self.settings.pretrained.min_depth < 1 else 0
        with suppress(*MISFITS), torch.device("meta"):
            return self._count_costs(name, depth)
        try:  # GPT-2 and T5 look at their tokens, which have no values on the meta device
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                return self._count_costs(name, depth)
        except MISFITS as error:
            raise UsageError(
                f"{name} fails on a text ({error}). Choose another model, or upgrade transformers."
            ) from None

    def _count_costs(self, name: str, depth: int) -> None:
        """Run a model on the default device: cut short if it allows that, and otherwise whole."""
        if depth:
            with suppress(*MISFITS):
                self._costs |= self._costs_of_cuts(name, depth)
                self._depths[name] = depth
                return
        model = self.build({"model": name})
        self._costs |= {Variant(name, n, None): _cost(model, n) for n in self._lengths}

    def _costs_of_cuts(self, name: str, whole: int) -> dict[Variant, dict[str, int]]:
        """Count the cost at each length and depth. It raises if the model does not run when cut."""
        least = _shallowest(self.settings, whole)
        _cost(self.build({"model": name, "depth": least}), self._lengths[0])
        model: Any = self.build({"model": name, "depth": whole})
        return {
            Variant(name, length, depth): cost
            for length in self._lengths
            for depth, cost in enumerate(_cost_after_each_layer(model, length), start=1)
            if depth >= least
        }

    def read(self, name: str) -> Card:
        card = read_card(name)
        if card.library == "timm":
            raise UsageError(f"{name} is an image model. Use --space pretrained.")
        from transformers import AutoTokenizer

        cached = all(cached_file(name, f) for f in ("tokenizer.json", "tokenizer_config.json"))
        try:
            tokenizer: Any = AutoTokenizer.from_pretrained(
                name, trust_remote_code=False, local_files_only=cached
            )
            saved = tokenizer.backend_tokenizer.to_str()
        except (*FETCH_ERRORS, KeyError, AttributeError) as error:
            raise cannot_fetch(name, error) from None
        longest = min(tokenizer.model_max_length, card.config.get("max_position_embeddings", 1e9))
        if self.settings.pretrained.max_length > longest:
            raise UsageError(
                f"{name} reads at most {longest} tokens. Set pretrained.max_length to that or less."
            )
        padding = next(
            n for n in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if n is not None
        )
        return replace(card, config=card.config | {"tokenizer": saved, "pad_token_id": padding})

    @classmethod
    def network(
        cls, card: Card, settings: Settings, data: DataInfo, genome: Genome, published: bool = False
    ) -> TextNetwork:
        classes, traced = len(data.classes), "tpu" in settings.stream
        model = transformers_model(card, "Sequence", classes, published, traced, tokenizer=None)
        length = genome.get("length", settings.pretrained.max_length)
        least = _shallowest(settings, len(layers_of(model)))
        return TextNetwork(model, card, length, genome.get("depth"), least)

    def variant_of(self, genome: Genome) -> Variant:
        return Variant(
            genome["model"], genome.get("length", self._lengths[-1]), genome.get("depth")
        )

    def as_variant(self, genome: Genome, variant: Variant) -> Genome:
        changed = {name: value for name, value in genome.items() if name != "depth"}
        changed["model"] = variant.model
        if len(self._lengths) > 1:
            changed["length"] = variant.resolution
        if depth := variant.depth or self._depths.get(variant.model):
            changed["depth"] = depth
        return changed

    def probing_rate(self, model: str) -> float:
        return TEXT_RATES[model in self._narrow]

    def openers(self) -> Sequence[Genome]:
        """Return the first genomes to try: each model uncut, at the greatest length."""
        return [self.as_variant({}, Variant(name, self._lengths[-1], None)) for name in self.cards]


def _shallowest(settings: Settings, layers: int) -> int:
    return max(math.ceil(settings.pretrained.min_depth * layers), 1)


def _one_text(model: Any, length: int) -> Tensor:
    """Encode a text of `length` tokens, which becomes the most that the model reads."""
    model.max_length = length
    if next(model.parameters()).is_meta:
        return torch.empty(1, length, 2, device="meta")
    encoded: Tensor = model.encode(["a " * length])
    return encoded


def _cost(model: nn.Module, length: int) -> dict[str, int]:
    with FlopCounter() as counter:
        model.eval()(_one_text(model, length))
    return counter.count.cost() | {"params": _count_parameters(model)}


def _cost_after_each_layer(model: TextNetwork, length: int) -> list[dict[str, int]]:
    """Count what a model would cost if it ended after each of its layers."""
    layers, ends = layers_of(model.model), []

    def note(*_: object) -> None:
        ends.append(counter.count.flops)

    with ExitStack() as stack:
        counter = stack.enter_context(FlopCounter())
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(note))
        model.eval()(_one_text(model, length))
    return [
        {
            "flops": counter.count.cost()["flops"] - (ends[-1] - ends[depth - 1]),
            "params": _count_parameters(model) - _count_parameters(layers[depth:]),
        }
        for depth in range(1, len(layers) + 1)
    ]


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
