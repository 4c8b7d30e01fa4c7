"""What a model's tensors mean, as plain data that can be stored beside its weights."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


class Channels(BaseModel):
    """One axis of a tensor."""

    size: int
    kind: Literal["plain", "product", "concat", "kernel"] = "plain"
    parts: list[Channels] = []
    group: int | None = None
    """Shared by coupled axes, if their entries may be put in any order."""
    writers: list[str] = []
    """Tensors that produce it, by which a piece of a concatenation is recognised."""
    origin: int | None = None
    """How far into a kernel an output's own position lies. None stands for its centre."""
    dilation: int = 1
    counts: Literal["groups", "queries"] | None = None
    """Set if it counts a convolution's groups, or the query heads that share one key head."""
    shared_heads: tuple[int, int] | None = None
    """On a head's channels: the number of key heads, and of query heads that share each."""


class Groups(BaseModel):
    """A grouped convolution, whose weight's axis 1 covers one group of `channels`."""

    count: int
    channels: Channels


class Layer(BaseModel):
    """A module that holds tensors itself."""

    kind: str
    tensors: dict[str, str]
    """Their names in the model, by their names in the module."""
    first: bool = False
    """Whether it reads the model's input."""
    last: bool = False
    """Whether it gives the model's output."""
    resolution: list[int] = []
    """The spatial size of a convolution's output."""


class Branch(NamedTuple):
    """One of the terms of a sum, or of the pieces of a concatenation."""

    tensors: frozenset[str]
    """The tensors that this branch depends on and the others do not."""
    last: frozenset[str] = frozenset()
    """Those of its tensors which, if they are all zero, make the branch zero."""


class Keys(NamedTuple):
    """The entries of a tensor that produce an attention's keys."""

    tensor: str
    axis: int
    entries: list[int]
    head_size: int


class WeightNorm(NamedTuple):
    """The name of the tensor that gives a normalised weight its lengths, and its axis."""

    length: str
    dim: int


class Layout(BaseModel):
    """A model's layers, and the meaning of each axis of each of its tensors."""

    layers: dict[str, Layer]
    axes: dict[str, list[Channels]]
    reading: dict[str, list[int]] = {}
    """For each weight, the axes that it sums over."""
    groups: dict[str, Groups] = {}
    scales: list[str] = []
    """The weights of normalisation layers."""
    head_sizes: dict[str, int] = {}
    untraced: str | None = None
    """Why nothing is known but names and shapes."""

    # A donor has no use for the rest.
    unknown_operators: list[str] = Field([], exclude=True)
    junctions: list[list[Branch]] = Field([], exclude=True)
    keys: list[Keys] = Field([], exclude=True)
    normalised: dict[str, list[int]] = Field({}, exclude=True)
    """For each tensor, the axes across which a layer norm takes its moments."""
    layer_scales: list[str] = Field([], exclude=True)
    """The weights of those layer norms."""
    group_normalised: dict[tuple[str, int], int] = Field({}, exclude=True)
    """For a tensor's name and axis, the number of groups into which a group norm divides it."""
    weight_norms: dict[str, WeightNorm] = Field({}, exclude=True)
    """By the name of the tensor that gives the direction."""


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Return the model's parameters and buffers themselves, so that tied ones are one object."""
    state = model.state_dict(keep_vars=True)
    return {
        name: value
        for name, value in state.items()
        if isinstance(value, Tensor) and not is_lazy(value)
    }


def layers_of(model: nn.Module) -> dict[str, Layer]:
    """List the modules that hold tensors, by their paths in the model."""
    modules = dict(model.named_modules(remove_duplicate=False))
    layers: dict[str, Layer] = {}
    for name in tensors_of(model):
        # A parametrised weight's tensors count as those of the layer that uses it.
        path, _, key = name.rpartition(".")
        if match := re.fullmatch(r"(?:(.*)\.)?(parametrizations\..*)", name):
            path, key = match[1] or "", match[2]
        kind = type(modules.get(path)).__name__.removeprefix("Sync").rstrip("123d")
        layers.setdefault(path, Layer(kind=kind, tensors={})).tensors[key] = name
    return layers


def by_shapes(tensors: dict[str, Tensor], why: str) -> Layout:
    """Guess a layout from torch's conventions: outputs, then inputs, then a kernel."""
    axes = {
        name: [Channels(size=n, kind="kernel" if i > 1 else "plain") for i, n in enumerate(t.shape)]
        for name, t in tensors.items()
    }
    reading = {name: list(range(1, tensor.dim())) for name, tensor in tensors.items()}
    return Layout(layers={}, axes=axes, reading=reading, untraced=why)
