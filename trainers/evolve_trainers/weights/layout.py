"""Describe a model's layers and the meaning of its tensors' axes, as data that can be stored."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


class Channels(BaseModel):
    """Describes one axis of a weight tensor: its size, and the axes that it is built from."""

    size: int
    kind: Literal["plain", "product", "concat", "kernel"] = "plain"
    parts: list[Channels] = []
    group: int | None = None
    """An id shared by axes that index the same channels, or None if their order is fixed."""
    writers: list[str] = []
    """The tensors that produce these channels, which identify a piece of a concatenation."""
    origin: int | None = None
    """The offset within a kernel that lines up with the output's position. None is the centre."""
    dilation: int = 1
    counts: Literal["groups", "queries"] | None = None
    """Whether this axis counts a convolution's groups, or the query heads that share a key head."""
    shared_heads: tuple[int, int] | None = None
    """For an attention head's channels, the number of key heads and of query heads for each."""


class Groups(BaseModel):
    """Describes a grouped convolution: its number of groups, and the channels that they divide."""

    count: int
    channels: Channels


class Layer(BaseModel):
    """Describes a module that directly holds parameters or buffers."""

    kind: str
    tensors: dict[str, str]
    """Maps each tensor's name within the module to its full name in the model."""
    first: bool = False
    """Whether the layer reads the model's input."""
    last: bool = False
    """Whether the layer produces the model's output."""
    resolution: list[int] = []
    """The spatial size of a convolution's output."""


class Branch(NamedTuple):
    """One of the terms of a sum, or of the pieces of a concatenation."""

    tensors: frozenset[str]
    """The tensors that this branch depends on and the others do not."""
    last: frozenset[str] = frozenset()
    """The branch's final tensors which, if all are set to zero, make its output zero."""


class Keys(NamedTuple):
    """The entries of a tensor that produce an attention's keys."""

    tensor: str
    axis: int
    entries: list[int]
    head_size: int


class WeightNorm(NamedTuple):
    """Locates a weight norm's magnitudes, by the name of their tensor and its axis."""

    length: str
    dim: int


class Layout(BaseModel):
    """Describes a model's layers, and how the axes of its tensors relate, for inheritance."""

    layers: dict[str, Layer]
    axes: dict[str, list[Channels]]
    reading: dict[str, list[int]] = {}
    """For each weight, the axes that it sums over."""
    groups: dict[str, Groups] = {}
    scales: list[str] = []
    """The weights of normalisation layers."""
    head_sizes: dict[str, int] = {}
    untraced: str | None = None
    """The error that prevented tracing, so that only names and shapes are known, or None."""

    # Only a child needs the fields below, so they are not stored with a donor's weights.
    unknown_operators: list[str] = Field([], exclude=True)
    junctions: list[list[Branch]] = Field([], exclude=True)
    keys: list[Keys] = Field([], exclude=True)
    normalised: dict[str, list[int]] = Field({}, exclude=True)
    """For each tensor, the axes across which a layer norm takes its moments."""
    layer_scales: list[str] = Field([], exclude=True)
    """The names of the layer norms' scale tensors."""
    group_normalised: dict[tuple[str, int], int] = Field({}, exclude=True)
    """For a tensor's name and axis, the number of groups into which a group norm divides it."""
    weight_norms: dict[str, WeightNorm] = Field({}, exclude=True)
    """Each weight norm's magnitudes, by the name of its direction tensor."""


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
    """Guess an untraced model's layout from torch's order of axes: outputs, inputs, kernel."""
    axes = {
        name: [Channels(size=n, kind="kernel" if i > 1 else "plain") for i, n in enumerate(t.shape)]
        for name, t in tensors.items()
    }
    reading = {name: list(range(1, tensor.dim())) for name, tensor in tensors.items()}
    return Layout(layers={}, axes=axes, reading=reading, untraced=why)
