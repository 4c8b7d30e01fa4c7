"""How each of torch's operators passes axes on, and what it shows of the tensors that it uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from evolve_trainers.weights.axes import Axis, joined, reshaped, sliced, unknown
from evolve_trainers.weights.layout import Branch, Keys

RESHAPES = {"view", "_unsafe_view", "reshape", "squeeze", "unsqueeze"}
MOVES = {"t", "transpose", "permute", "expand", "select", "unbind", "slice"}
SPLITS = {"split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"}
COPIES = {"clone", "detach", "alias", "_to_copy"}
_KEEP_ZERO = {"relu", "gelu", "silu", "tanh", "leaky_relu", "elu", "hardtanh", "hardswish", "mish"}
_KEEP_ZERO |= {"neg", "div", "mul", "_prelu_kernel"}
_POINTWISE = {"copy", "hardsigmoid", "softplus", "masked_fill", "where", *_KEEP_ZERO}
_REDUCTIONS = {"mean", "sum", "amax", "var", "std", "linalg_vector_norm"}
_SPATIAL = ("pool", "upsample", "pad")


@dataclass(frozen=True)
class Projection:
    """Says which of a linear layer's outputs each element of a tensor is."""

    tensors: dict[str, int]
    """The layer's weight and bias, each with its axis of outputs."""
    outputs: Callable[[], Tensor]


@dataclass(frozen=True)
class Value:
    """What is known of one tensor in a forward pass."""

    axes: Sequence[Axis]
    used: frozenset[str] = frozenset()
    """The model's tensors that it depends on."""
    last: frozenset[str] = frozenset()
    """Those that make it zero when they are."""
    weight: str | None = None
    """The model's tensor that it is, or is a view of."""
    projection: Projection | None = None


class Findings:
    """Each rule takes an operator's arguments, with a Value for each tensor, and gives a Value."""

    def __init__(self) -> None:
        self.owners: dict[Axis, tuple[str, int]] = {}
        self.reading: dict[str, set[int]] = defaultdict(set)
        self.kernels: set[Axis] = set()
        self.first: set[str] = set()
        self.resolutions: dict[str, list[int]] = {}
        self.scales: set[str] = set()
        self.layer_norms: list[tuple[Axis, Value | None, Value | None]] = []
        self.junctions: list[list[Branch]] = []
        self.keys: list[Keys] = []

    def result(
        self, name: str, pointwise: bool, args: Sequence[Any], shape: Sequence[int]
    ) -> Value | None:
        """None for an operator that has no rule."""
        if name in ("mm", "bmm"):
            return self._product(args[0], args[1], None, shape)
        if name in ("addmm", "baddbmm"):
            return self._product(args[1], args[2], args[0], shape)
        if name == "convolution":
            return self._convolution(args[0], args[1], args[2], args[6], args[8], shape)
        if name == "embedding":
            args[0].axes[0].keep_order()
            return Value([*args[1].axes, args[0].axes[1]], last=args[0].last)
        if name.startswith("_scaled_dot_product"):
            return self._attention(*args[:3])
        if name.endswith("_norm") or "batch_norm" in name:
            return self._norm(name, args) or self._reduction(name, args, shape)
        if name in ("cat", "stack"):
            return self._join(name, args[0], (args[1] if len(args) > 1 else 0) % len(shape))
        if pointwise or name in _POINTWISE:
            return self._pointwise(name, [a for a in args if isinstance(a, Value)], shape)
        if "softmax" in name:
            return Value(args[0].axes)
        if any(word in name for word in _SPATIAL):
            return Value(kept_axes(args[0], shape), last=args[0].last)
        return self._reduction(name, args, shape)

    def _read(self, weight: Value, axis: Axis) -> None:
        if weight.weight is not None and axis in self.owners:
            self.reading[weight.weight].add(self.owners[axis][1])

    def _layer(self, x: Value, weight: Value, bias: Value | None) -> frozenset[str]:
        if not x.used:
            self.first |= weight.last
        return weight.last | (bias.last if bias else frozenset())

    def _product(self, a: Value, b: Value, bias: Value | None, shape: Sequence[int]) -> Value:
        a.axes[-1].couple(b.axes[-2])
        self._read(a, a.axes[-1])
        self._read(b, b.axes[-2])
        axes = broadcast([[*a.axes[:-1], b.axes[-1]], [*b.axes[:-2], a.axes[-2], b.axes[-1]]])
        axes = broadcast([axes, bias.axes if bias else []])
        if b.weight is None:
            if a.projection:
                self._note_keys(b, a.axes[-1].size)
            return Value(axes, last=self._layer(b, a, bias) if a.weight else frozenset())
        projection = None
        if b.axes[-1] in self.owners:
            tensors = dict([self.owners[b.axes[-1]]])
            tensors |= {bias.weight: 0} if bias and bias.weight and len(bias.axes) == 1 else {}
            projection = Projection(tensors, lambda: torch.arange(shape[-1]).expand(*shape))
        return Value(axes, last=self._layer(a, b, bias), projection=projection)

    def _attention(self, query: Value, key: Value, value: Value) -> Value:
        query.axes[-1].couple(key.axes[-1])
        self._note_keys(key, key.axes[-1].size)
        heads = broadcast([each.axes[:-2] for each in (query, key, value)])
        return Value([*heads, query.axes[-2], value.axes[-1]])

    def _note_keys(self, key: Value, head_size: int) -> None:
        if key.projection:
            entries = key.projection.outputs().unique().tolist()
            self.keys += [Keys(*at, entries, head_size) for at in key.projection.tensors.items()]

    def _convolution(
        self,
        x: Value,
        weight: Value,
        bias: Value | None,
        transposed: bool,
        groups: int,
        shape: Sequence[int],
    ) -> Value:
        group, inputs = reshaped([x.axes[1]], [groups, x.axes[1].size // groups])
        if transposed:
            weight.axes[0].couple(x.axes[1])
            outputs = joined("product", [group, weight.axes[1]])
        else:
            weight.axes[1].couple(inputs)
            outputs = weight.axes[0]
            reshaped([outputs], [groups, shape[1] // groups])[0].couple(group)
        summed = [] if transposed and groups > 1 else [weight.axes[0 if transposed else 1]]
        for axis in (*summed, *weight.axes[2:]):
            self._read(weight, axis)
        self.kernels.update(weight.axes[2:])
        self.resolutions |= {name: list(shape[2:]) for name in weight.last}
        if bias:
            bias.axes[0].couple(outputs)
        axes = [x.axes[0], outputs, *map(unknown, shape[2:])]
        return Value(axes, last=self._layer(x, weight, bias))

    def _norm(self, name: str, args: Sequence[Any]) -> Value | None:
        x = args[0]
        if name == "native_layer_norm":
            weight, bias = args[2:4]
            broadcast([each.axes for each in (x, weight, bias) if each])
            self.layer_norms.append((x.axes[-1], weight, bias))
        elif name == "native_group_norm" or "batch_norm" in name:
            weight, bias = args[1:3]
            for each in args[1:5]:
                if isinstance(each, Value):
                    each.axes[0].couple(x.axes[1])
            if name == "native_group_norm":
                reshaped([x.axes[1]], [args[6], x.axes[1].size // args[6]])
        else:
            return None
        if not weight:
            return Value(x.axes)
        self.scales |= weight.last
        return Value(x.axes, last=weight.last | (bias.last if bias else frozenset()))

    def _join(self, name: str, pieces: Sequence[Value], dim: int) -> Value:
        if name == "stack":
            axes = broadcast([piece.axes for piece in pieces])
            return Value([*axes[:dim], unknown(len(pieces)), *axes[dim:]])
        pieces = [p for p in pieces if all(axis.size for axis in p.axes)] or pieces
        axes = broadcast([[*piece.axes[:dim], *piece.axes[dim + 1 :]] for piece in pieces])
        for piece in pieces:
            others = (other.used for other in pieces if other is not piece)
            self.junctions.append([Branch(piece.used.difference(*others))])
        along = joined("concat", [piece.axes[dim] for piece in pieces])
        return Value([*axes[:dim], along, *axes[dim:]])

    def _pointwise(self, name: str, values: Sequence[Value], shape: Sequence[int]) -> Value:
        axes = broadcast([value.axes for value in values])
        if [axis.size for axis in axes] != list(shape):
            return Value([unknown(size) for size in shape])
        x, last = values[0], frozenset[str]()
        if name in ("add", "sub") and len(values) == 2:
            a, b = sorted(values, key=lambda value: -len(value.used))
            terms = Branch(a.used - b.used, a.last), Branch(b.used - a.used, b.last)
            self.junctions.append([term for term in terms if term.last <= term.tensors])
            last = a.last | b.last if a.last and b.last else last
            for layer, bias in ((a, b), (b, a)):  # as torch adds a linear layer's, at times
                if layer.projection and bias.weight and len(bias.axes) == 1:
                    tensors = layer.projection.tensors | {bias.weight: 0}
                    return Value(
                        axes, last=last, projection=Projection(tensors, layer.projection.outputs)
                    )
        elif name == "mul":
            last = min(values, key=lambda value: (not value.last, value.weight is None)).last
        elif name in _KEEP_ZERO:
            last = x.last
        if name in ("mul", "div") and all(not value.axes for value in values[1:]):
            return replace(x, last=last)
        return Value(axes, last=last)

    def _reduction(self, name: str, args: Sequence[Any], shape: Sequence[int]) -> Value | None:
        if name not in _REDUCTIONS or args[0].weight:
            return None
        x = args[0]
        dims = next((arg for arg in args[1:] if isinstance(arg, list)), range(len(x.axes)))
        gone = {dim % max(len(x.axes), 1) for dim in dims}
        left = [axis for dim, axis in enumerate(x.axes) if dim not in gone]
        return Value(reshaped(left, shape), last=x.last)


def broadcast(operands: Sequence[Sequence[Axis]]) -> list[Axis]:
    """The axes of an elementwise result, which couples those of its operands."""
    axes = []
    for dim in range(-max(map(len, operands), default=0), 0):
        met = [operand[dim] for operand in operands if len(operand) >= -dim]
        axes.append(max(met, key=lambda axis: axis.size != 1 and axis.size + 1))
        for axis in met:
            axis.couple(axes[-1])
    return axes


def kept_axes(x: Value, shape: Sequence[int]) -> list[Axis]:
    """For an operator that leaves axes in their places, those that have also kept their size."""
    if len(x.axes) != len(shape):
        return [unknown(size) for size in shape]
    for axis, size in zip(x.axes, shape, strict=True):
        if axis.size != size:
            axis.keep_order()
    return [a if a.size == size else unknown(size) for a, size in zip(x.axes, shape, strict=True)]


def viewed(name: str, args: Sequence[Any], shapes: Sequence[Sequence[int]]) -> list[list[Axis]]:
    """The axes of each result of an operator that only rearranges or copies elements."""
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
    place = 2 if name in SPLITS else 1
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
