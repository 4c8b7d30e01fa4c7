"""What the tracer knows of a tensor, and how views and elementwise operators pass its axes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from evolve_trainers.weights.axes import Axis, reshaped, sliced, unknown

RESHAPES = {"view", "_unsafe_view", "reshape", "squeeze", "unsqueeze"}
COPIES = {"clone", "detach", "alias", "_to_copy"}
_SPLITS = {"split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"}
_MOVES = {"t", "transpose", "permute", "expand", "select", "unbind", "slice"}
VIEWS = RESHAPES | COPIES | _SPLITS | _MOVES


@dataclass(frozen=True)
class Projection:
    """Tracks which output unit of a linear layer each element of a tensor came from."""

    tensors: dict[str, int]
    """The layer's weight and bias, each with its axis of outputs."""
    outputs: Callable[[], Tensor]


@dataclass(frozen=True)
class Value:
    """What the tracer knows of a tensor in a forward pass: its axes and its weights."""

    axes: Sequence[Axis]
    used: frozenset[str] = frozenset()
    """The names of the model's weights that this tensor depends on."""
    last: frozenset[str] = frozenset()
    """The names of the model's weights which, if they are all zero, make this tensor zero."""
    weight: str | None = None
    """The name of the model's weight that this tensor is, or is a view of."""
    projection: Projection | None = None
    moment_of: Axis | None = None
    """The axis over which this tensor is a mean or variance, as in a hand-written norm."""
    normalised: Axis | None = None
    """The axis along which this tensor has been normalised by a hand-written norm."""


def broadcast(operands: Sequence[Sequence[Axis]]) -> list[Axis]:
    """Couple the axes of an elementwise operator's operands, and return those of its result."""
    axes = []
    for dim in range(-max(map(len, operands), default=0), 0):
        met = [operand[dim] for operand in operands if len(operand) >= -dim]
        axes.append(max(met, key=lambda axis: axis.size != 1 and axis.size + 1))
        for axis in met:
            axis.couple(axes[-1])
    return axes


def kept_axes(x: Value, shape: Sequence[int]) -> list[Axis]:
    """Give the axes of a result of `shape`, reusing each trailing axis of `x` of equal size."""
    axes = [unknown(size) for size in shape]
    for back, axis in enumerate(reversed(x.axes), 1):
        if back <= len(shape) and axis.size == shape[-back]:
            axes[-back] = axis
        else:
            axis.keep_order()
    return axes


def viewed(name: str, args: Sequence[Any], shapes: Sequence[Sequence[int]]) -> list[list[Axis]]:
    """Return the axes of each result of an operator that only rearranges or copies elements."""
    axes = list(args[0].axes)
    if name in RESHAPES:
        return [reshaped(axes, shapes[0])]
    if name == "expand":
        padded = [Axis(1)] * (len(shapes[0]) - len(axes)) + axes
        return [[a if a.size == n else Axis(n) for a, n in zip(padded, shapes[0], strict=True)]]
    if name in COPIES or not axes:
        return [axes]
    if name in ("t", "permute"):
        return [axes[::-1] if name == "t" else [axes[dim] for dim in args[1]]]
    if name == "transpose":
        axes[args[1]], axes[args[2]] = axes[args[2]], axes[args[1]]
        return [axes]
    place = 2 if name in _SPLITS else 1
    dim = (args[place] if len(args) > place else 0) % len(axes)
    before, axis, after = axes[:dim], axes[dim], axes[dim + 1 :]
    if name in ("select", "unbind"):
        axis.keep_order()
        return [before + after] * len(shapes)
    bounds = [*args[2:], None, None] if name == "slice" else [None]
    start, _, step = slice(*bounds[:3]).indices(axis.size)
    if step != 1:
        return [kept_axes(args[0], shapes[0])]
    results = []
    for shape in shapes:
        results.append([*before, sliced(axis, start, start + shape[dim]), *after])
        start += shape[dim]
    return results
