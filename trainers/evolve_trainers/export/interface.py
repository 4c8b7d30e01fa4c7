"""Say exactly what an exported model takes and gives, in words and in its ONNX file's metadata."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, NamedTuple

from evolve.core import DataInfo
from evolve_trainers.export.card import ModelCard
from evolve_trainers.export.onnx import CARD_KEY, Graph, need
from evolve_trainers.export.swept import SweptCard

TOKENIZER_KEY = "tokenizer"
Card = ModelCard | SweptCard

_MEANINGS = {
    "logits": "A score for each class, in the order of `classes`. A softmax gives probabilities.",
    "attention_mask": "1 for a token, and 0 for the padding after it.",
    "token_type_ids": "The tokenizer's `type_ids`, which tell the two texts of a pair apart.",
}


class Port(NamedTuple):
    """One input or output of an ONNX file. An axis of any size has a name in place of a size."""

    name: str
    dtype: str
    shape: list[int | str]
    meaning: str


def image_values(data: DataInfo) -> str:
    """Describe the channels and the values of the images that an exported model takes."""
    channels = {1: "Grey images", 3: "RGB images"}.get(data.channels, "Images")
    values = "values from 0 to 1 (8-bit pixels divided by 255)"
    if data.values != "bytes":
        unscaled = "the training data's own values, unscaled"
        values = unscaled if data.values == "raw" else "values from 0 (black) to 1 (white)"
    fitted = "stretched" if data.resize == "stretch" else "cropped around the centre and resized"
    return (
        f"{channels} as batch × channels × height × width, with {values}. Each is {fitted} to "
        f"{data.width} pixels wide and {data.height} high, bilinearly with antialiasing. Do not "
        "standardise them or resize them any further: the model does that itself."
    )


def tokenizer_of(card: ModelCard, network: Any) -> str:
    """Give a text model's tokenizer.json, set to cut and pad texts as the model needs."""
    from tokenizers import Tokenizer

    config = card.blueprint["config"]
    tokenizer, padding = Tokenizer.from_str(config["tokenizer"]), config["pad_token_id"]
    tokenizer.enable_truncation(network.max_length)
    tokenizer.enable_padding(pad_id=padding, pad_token=tokenizer.id_to_token(padding))
    return str(tokenizer.to_str())


def ports_of(graph: Graph, card: Card) -> tuple[list[Port], list[Port]]:
    """Describe the graph's inputs and its outputs."""
    own = "As your model's `forward` takes it, with nothing converted."
    meanings: dict[str, str] = {}
    if isinstance(card, ModelCard) and card.inputs != "tensors":
        length = card.genome.get("length", card.pretrained.max_length)
        tokens = f"The ids from the model's tokenizer, which cuts each text to {length} tokens."
        meanings = _MEANINGS | {"inputs": image_values(card.data), "input_ids": tokens}

    def described(port: Any, otherwise: str) -> Port:
        kind = port.type.tensor_type
        dtype = need("onnx").helper.tensor_dtype_to_np_dtype(kind.elem_type).name
        shape = [size.dim_param or size.dim_value for size in kind.shape.dim]
        return Port(port.name, dtype, shape, meanings.get(port.name, otherwise))

    inputs = [described(port, own) for port in graph.graph.input]
    return inputs, [described(port, "As your model returns it.") for port in graph.graph.output]


def annotate(graph: Graph, card: Card, readme: str, tokenizer: str | None) -> None:
    """Put the card, the README and all that a user of the file needs into the graph's metadata."""
    inputs, outputs = ports_of(graph, card)
    for port, described in zip(
        [*graph.graph.input, *graph.graph.output], [*inputs, *outputs], strict=True
    ):
        port.doc_string = described.meaning
    metadata = {
        CARD_KEY: _for_onnx(card),
        "inputs": json.dumps([port._asdict() for port in inputs]),
        "outputs": json.dumps([port._asdict() for port in outputs]),
    }
    if isinstance(card, ModelCard) and card.inputs != "tensors":
        metadata["classes"] = json.dumps(card.data.classes)
    if tokenizer is not None:
        metadata[TOKENIZER_KEY] = tokenizer
    graph.doc_string = readme
    need("onnx").helper.set_model_props(graph, metadata)


def _for_onnx(card: Card) -> str:
    """Serialise a card without what only rebuilds the network.

    Those statistics and sizes would read as advice on preparing an input.
    """
    if isinstance(card, SweptCard):
        return card.model_dump_json()
    data = replace(card.data, mean=(), std=())
    unwanted: Any = {"blueprint": True, "network": True, "pretrained": True}
    return card.model_copy(update={"data": data}).model_dump_json(exclude=unwanted)
