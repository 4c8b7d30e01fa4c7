"""The description that an exported model carries. Changing it changes the stored format."""

from __future__ import annotations

import json
from typing import Any, Literal

from pydantic import BaseModel, Field

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve.settings.network import NetworkSettings
from evolve.settings.pretrained import PretrainedSettings

FORMAT = 1
CARD = "model.json"
WEIGHTS = "model.safetensors"
MAX_BYTES = 64 << 20
"""The largest `model.json` that is read. A text model's is large, as it holds the tokenizer."""


class ModelCard(BaseModel):
    """Describes an exported model, apart from its weights. Nothing in it is imported or run."""

    format: int = FORMAT
    usage: str = ""
    """What the model takes, for a reader. The statistics and sizes below are applied inside it."""
    evolve: str
    run: str
    trial: int
    metrics: dict[str, float]
    averaged: bool = False
    """Whether the weights are the mean of the folds' networks, and not the first fold's."""
    inputs: Literal["images", "text", "tensors"]
    data: DataInfo
    text_column: str | None = None
    space: str
    genome: dict[str, Any]
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    pretrained: PretrainedSettings = Field(default_factory=PretrainedSettings)
    blueprint: Any = None

    @classmethod
    def parse(cls, text: str, where: object) -> ModelCard:
        try:
            stored = json.loads(text)
            if stored["format"] > FORMAT:
                raise UsageError(
                    f"{where} has format {stored['format']}, and this evolve reads up to {FORMAT}. "
                    "Upgrade evolve."
                )
            return cls.model_validate(stored)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            reason = " ".join(str(error).split())[:200]
            raise UsageError(f"{where} is damaged ({reason}). Export the model again.") from None
