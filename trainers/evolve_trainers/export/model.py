"""Load an exported model's folder as a torch module."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from evolve.core import Genome, NeuralSpace
from evolve.core.tensors import Function, load_function, users_fault
from evolve.errors import UsageError
from evolve.files.text import read_text
from evolve.plugins import SPACES
from evolve.settings import Settings
from evolve.settings.components import space_class
from evolve_trainers.devices.depthwise import speed_up_depthwise
from evolve_trainers.export.card import CARD, MAX_BYTES, WEIGHTS, ModelCard
from evolve_trainers.export.preparing import prepared
from evolve_trainers.export.standardised import Standardised
from evolve_trainers.export.swept import SweptCard


class Classifier(Standardised):
    """Computes logits from images (count × channels × height × width, with values from 0 to 1).

    Images of another size than `input_shape` are resized as the training images were. A text model
    takes what `network.encode(texts)` gives.
    """

    def __init__(self, network: nn.Module, card: ModelCard) -> None:
        super().__init__(network, card.data)
        self.card = card
        self.classes: tuple[str, ...] = card.data.classes
        self.input_shape = (card.data.channels, card.data.height, card.data.width)

    def forward(self, inputs: Tensor) -> Any:
        if self.card.inputs == "images":
            data = self.card.data
            inputs = prepared(inputs, self.input_shape, data.resize, data.full_scale)
        return super().forward(inputs)


def load_model(
    path: str | os.PathLike[str], space: Any = None, *, build: Function | str | None = None
) -> Any:
    """Load the model in a folder from `evolve export`, on the CPU and ready to evaluate.

    A model file never makes evolve import code. So for a model from your own space, give that
    `space`: its class, or its `module:attribute`. For one from `evolve.search(build=...)`, give
    that `build`, and get its module back. Any other model is a `Classifier`.
    """
    folder = Path(path).expanduser()
    if folder.name in (CARD, WEIGHTS):
        folder = folder.parent
    if not (folder / CARD).is_file():
        raise UsageError(
            f"There is no {CARD} in {folder}. Give a folder that `evolve export` wrote in the "
            "safetensors format."
        )
    text = read_text(folder / CARD, MAX_BYTES)
    card = SweptCard.read(text) or ModelCard.parse(text, folder / CARD)
    if (isinstance(card, SweptCard) or card.inputs == "tensors") != (build is not None):
        raise UsageError(
            "The model does not come from a build function. Remove build."
            if build
            else "The model comes from your own build function, which evolve imports only when "
            "told to. Give it: load_model(path, build=...)."
        )
    if isinstance(card, ModelCard) and space is None and card.space not in SPACES:
        raise UsageError(
            f"The model comes from the space {card.space!r}, which evolve imports only when told "
            "to. If you trust that code, name it: load_model(path, space=...) or --space."
        )
    try:
        weights = safetensors.torch.load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise UsageError(f"Cannot read {folder / WEIGHTS}: {error}. Copy it again.") from None
    if isinstance(card, SweptCard):
        assert build is not None
        return card.rebuild(load_function("build", build), weights)
    if build is not None:
        return rebuild(load_function("build", build), card.genome, weights)
    kind = space_class(space) if isinstance(space, str) else space_class(card.space, space)
    return assemble(kind, card, weights)


def rebuild(
    build: Callable[..., nn.Module], genome: Genome, weights: Mapping[str, Tensor]
) -> nn.Module:
    """Build the user's own module for a genome, and give it the weights."""
    genome = {name: value for name, value in genome.items() if not name.startswith("train.")}
    doing = f"Building {genome} and loading its weights"
    with users_fault(doing, build), torch.random.fork_rng(devices=[]):
        model = build(genome)
        model.load_state_dict(weights)
    return model.eval()


def assemble(kind: type, card: ModelCard, weights: Mapping[str, Tensor]) -> Classifier:
    """Build the card's network in the space `kind`, and give it the weights."""
    settings = Settings(space=card.space, network=card.network, pretrained=card.pretrained)
    try:
        if not issubclass(kind, NeuralSpace):
            raise TypeError(f"the space {card.space} has no networks")
        with torch.device("meta"):  # a damaged card is found out before it takes any memory
            empty = kind.rebuild(settings, card.data, card.genome, card.blueprint).state_dict()
        if {n: t.shape for n, t in empty.items()} != {n: t.shape for n, t in weights.items()}:
            raise ValueError("its tensors have other names or shapes")
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise UsageError(
            f"The weights do not fit the network that {CARD} describes: {error}. Export the model "
            "again, or give the space as it was when the model was trained."
        ) from None
    with torch.random.fork_rng(devices=[]):
        network = kind.rebuild(settings, card.data, card.genome, card.blueprint)
    network.load_state_dict(weights)
    return Classifier(speed_up_depthwise(network), card).eval()
