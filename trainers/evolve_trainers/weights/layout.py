"""What a model's tensors mean, as plain data that can be stored beside its weights."""

from __future__ import annotations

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


class Layer(BaseModel):
    """A module that holds tensors itself."""

    kind: str
    tensors: dict[str, str]
    """Their names in the model, by their names in the module."""
    first: bool = False
    last: bool = False
    resolution: list[int] = []
    """Of a convolution's output."""


class Branch(NamedTuple):
    """One of the terms of a sum, or of the pieces of a concatenation."""

    tensors: frozenset[str]
    """Those that it depends on and the others do not."""
    last: frozenset[str] = frozenset()
    """Those of them that make the term zero when they are."""


class Keys(NamedTuple):
    """The entries of a tensor that produce an attention's keys."""

    tensor: str
    axis: int
    entries: list[int]
    head_size: int


class Layout(BaseModel):
    layers: dict[str, Layer]
    axes: dict[str, list[Channels]]
    reading: dict[str, list[int]] = {}
    """For each weight, the axes that it sums over."""
    scales: list[str] = []
    """The weights of normalisation layers."""
    head_sizes: dict[str, int] = {}
    untraced: str | None = None
    """Why nothing is known but names and shapes."""

    # A donor has no use for the rest.
    junctions: list[list[Branch]] = Field([], exclude=True)
    keys: list[Keys] = Field([], exclude=True)
    normalised: dict[str, list[int]] = Field({}, exclude=True)
    """For each tensor, the axes across which a layer norm takes its moments."""
    layer_scales: list[str] = Field([], exclude=True)
    """The weights of those layer norms."""


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """The model's own parameters and buffers, so that tied ones are one object."""
    state = model.state_dict(keep_vars=True)
    return {
        name: value
        for name, value in state.items()
        if isinstance(value, Tensor) and not is_lazy(value)
    }


def layers_of(model: nn.Module) -> dict[str, Layer]:
    modules = dict(model.named_modules(remove_duplicate=False))
    layers: dict[str, Layer] = {}
    for name in tensors_of(model):
        path, _, key = name.rpartition(".")
        kind = type(modules.get(path)).__name__.removeprefix("Sync").rstrip("123d")
        layers.setdefault(path, Layer(kind=kind, tensors={})).tensors[key] = name
    return layers


def by_shapes(tensors: dict[str, Tensor], why: str) -> Layout:
    """What torch's conventions suggest: outputs, then inputs, then a kernel."""
    axes = {
        name: [Channels(size=n, kind="kernel" if i > 1 else "plain") for i, n in enumerate(t.shape)]
        for name, t in tensors.items()
    }
    reading = {name: list(range(1, tensor.dim())) for name, tensor in tensors.items()}
    return Layout(layers={}, axes=axes, reading=reading, untraced=why)
