"""`--space text`: published Hugging Face models that classify text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from evolve.core import DataInfo, Genome
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve_spaces.module import count_cost
from evolve_spaces.pretrained.backbones import head_of, transformers_model
from evolve_spaces.pretrained.base import FINE_TUNING, PublishedSpace
from evolve_spaces.pretrained.cards import FETCH_ERRORS, Card, cached_file, cannot_fetch, read_card


class TextNetwork(nn.Module):
    """Wraps a transformers text classifier so that it maps the tokens from `encode` to logits."""

    def __init__(self, model: Any, card: Card, max_length: int) -> None:
        super().__init__()
        self.model, self.name, self.max_length = model, card.name, max_length
        self._tokenizer: str = card.config["tokenizer"]
        self._typed = getattr(model.config, "type_vocab_size", 0) > 1

    def encode(self, texts: Sequence[str | tuple[str, str]]) -> Tensor:
        """Tokenise texts or pairs into a count × max_length × (token, segment) tensor.

        Short texts are padded with -1.
        """
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self._tokenizer)
        tokenizer.enable_truncation(self.max_length)
        tokenizer.no_padding()
        encoded = torch.full((len(texts), self.max_length, 2), -1, dtype=torch.int32)
        for row, found in zip(encoded, tokenizer.encode_batch(list(texts)), strict=True):
            row[: len(found)] = torch.tensor([found.ids, found.type_ids]).T
            row[0].clamp_(min=0)  # an empty text still needs something to attend to
        return encoded

    def get_classifier(self) -> nn.Module:
        return head_of(self.model)

    def forward(self, encoded: Tensor) -> Any:
        tokens, segments = encoded.long().unbind(2)
        inputs = {"input_ids": torch.where(tokens < 0, self.model.config.pad_token_id, tokens)}
        if not tokens.is_meta:  # transformers may look into a mask, and these have no values
            inputs["attention_mask"] = (tokens >= 0).long()
        if self._typed:
            inputs["token_type_ids"] = segments.clamp(min=0)
        return self.model(**inputs).logits


class TextSpace(PublishedSpace):
    """The search space of published text classifiers. FLOPs are for a text of `max_length`."""

    inputs = "text"
    example = "distilbert/distilbert-base-uncased"
    defaults: ClassVar[Mapping[str, Any]] = FINE_TUNING | {
        "trials": 20,
        "train.epochs": 3,
        "genes.train.lr": {"min": 5e-6, "max": 2e-4, "log": True},
    }

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        self._costs = {}
        for name in self.cards:
            with torch.device("meta"):
                model = self.build({"model": name})
            self._costs[name] = count_cost(model, (settings.pretrained.max_length, 2))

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
        return TextNetwork(model, card, settings.pretrained.max_length)

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return self._costs[genome["model"]]
