"""The module around a published text model, which may be cut short after any of its layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve_spaces.pretrained.backbones import head_of
from evolve_spaces.pretrained.cards import Card

Text = str | tuple[str, str]


def layers_of(model: Any) -> nn.ModuleList:
    """Find a transformers model's stack of layers. It is empty unless there is exactly one."""
    count = getattr(model.config, "num_hidden_layers", None)
    stacks = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == count]
    return (
        stacks[0] if len(stacks) == 1 and not model.config.is_encoder_decoder else nn.ModuleList()
    )


class TextNetwork(nn.Module):
    """Wraps a transformers text classifier so that it maps the tokens from `encode` to logits.

    With `depth`, only that many layers are kept, and a linear head on their mean token replaces the
    classifier's own. `shallowest` is the least depth at which a search may cut the model.
    """

    def __init__(
        self, model: Any, card: Card, max_length: int, depth: int | None = None, shallowest: int = 1
    ) -> None:
        super().__init__()
        self.model, self.name, self.max_length = model, card.name, max_length
        self._tokenizer: str = card.config["tokenizer"]
        self._typed = getattr(model.config, "type_vocab_size", 0) > 1
        self._cuts = range(shallowest, depth or 0)
        self.head: nn.Linear | None = None
        if depth is not None:
            self.model = model.base_model
            del layers_of(self.model)[depth:]
            self.model.config.num_hidden_layers = depth
            if hasattr(self.model, "pooler"):
                self.model.pooler = None
            self.head = nn.Linear(model.config.hidden_size, model.config.num_labels)

    def encode(self, texts: Sequence[Text]) -> Tensor:
        """Tokenise texts or pairs into a count × max_length × (token, segment) tensor.

        Short texts are padded with -1.
        """
        tokenizer = self._unpadded_tokenizer()
        tokenizer.enable_truncation(self.max_length)
        encoded = torch.full((len(texts), self.max_length, 2), -1, dtype=torch.int32)
        for row, found in zip(encoded, tokenizer.encode_batch(list(texts)), strict=True):
            row[: len(found)] = torch.tensor([found.ids, found.type_ids]).T
            row[0].clamp_(min=0)  # an empty text still needs something to attend to
        return encoded

    def count_tokens(self, texts: Sequence[Text]) -> list[int]:
        """Count the tokens of each text, before it is cut to `max_length`."""
        tokenizer = self._unpadded_tokenizer()
        tokenizer.no_truncation()
        return list(map(len, tokenizer.encode_batch(list(texts))))

    def _unpadded_tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self._tokenizer)
        tokenizer.no_padding()
        return tokenizer

    def get_classifier(self) -> nn.Module:
        return self.head or head_of(self.model)

    def heads(self) -> list[nn.Module]:
        """List the linear layer that gives the logits, unless it has no bias to fit."""
        layers = [m for m in self.get_classifier().modules() if isinstance(m, nn.Linear)]
        return [layer for layer in layers[-1:] if layer.bias is not None]

    def cuts(self) -> dict[int, nn.Module]:
        """Give the layers after which the model could be cut shorter, by depth."""
        return {depth: layers_of(self.model)[depth - 1] for depth in self._cuts}

    def pool(self, output: Any, encoded: Tensor) -> Tensor:
        """Average a layer's normalised output over the tokens of `encoded` that are no padding."""
        states: Tensor = output if isinstance(output, Tensor) else output[0]
        states = functional.layer_norm(states, [self.model.config.hidden_size])
        present = (encoded[..., :1] >= 0).to(states.dtype)
        return (states * present).sum(dim=1) / present.sum(dim=1)

    def forward(self, encoded: Tensor) -> Any:
        tokens, segments = encoded.long().unbind(2)
        inputs = {"input_ids": torch.where(tokens < 0, self.model.config.pad_token_id, tokens)}
        if not tokens.is_meta:  # transformers may look into a mask, and these have no values
            inputs["attention_mask"] = (tokens >= 0).long()
        if self._typed:
            inputs["token_type_ids"] = segments.clamp(min=0)
        output = self.model(**inputs)
        return output.logits if self.head is None else self.head(self.pool(output, encoded))
