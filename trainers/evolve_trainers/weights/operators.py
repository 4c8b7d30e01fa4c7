"""How each of torch's operators passes axes on, and what it shows of the weights that it uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch

from evolve_trainers.weights.axes import Axis, joined, reshaped, sliced, unknown
from evolve_trainers.weights.kernels import Kernels
from evolve_trainers.weights.layout import Branch, Keys, WeightNorm
from evolve_trainers.weights.values import Projection, Value, broadcast, kept_axes

_KEEP_ZERO = {"relu", "gelu", "silu", "tanh", "leaky_relu", "elu", "hardtanh", "hardswish", "mish"}
_KEEP_ZERO |= {"neg", "div", "mul", "_prelu_kernel", "native_dropout"}
_POINTWISE = {"copy", "hardsigmoid", "softplus", "masked_fill", "where", "bernoulli", *_KEEP_ZERO}
_REDUCTIONS = {"mean", "sum", "amax", "amin", "max", "min", "var", "std", "linalg_vector_norm"}


class Findings:
    """Collects what tracing learns about a model's weights, by applying a rule to each operator.

    Each rule takes an operator's arguments, with a Value for each tensor, and returns a Value.
    """

    def __init__(self) -> None:
        self.owners: dict[Axis, tuple[str, int]] = {}
        """For each axis of the model's own tensors, the tensor's name and the axis's place."""
        self.reading: dict[str, set[int]] = defaultdict(set)
        self.kernels = Kernels()
        self.groups: dict[str, tuple[int, Axis]] = {}
        """For a grouped convolution's weight, the number of groups and the channels in them all."""
        self.shared_heads: dict[Axis, tuple[int, int]] = {}
        self.counts: dict[Axis, Literal["groups", "queries"]] = {}
        self.head_axes: set[Axis] = set()
        """The axes that index the channels within one head of an attention's keys."""
        self.first: set[str] = set()
        self.resolutions: dict[str, list[int]] = {}
        self.scales: set[str] = set()
        self.layer_norms: list[tuple[Axis, Value | None, Value | None]] = []
        self.group_norms: dict[Axis, int] = {}
        self.weight_norms: dict[str, WeightNorm] = {}
        self.junctions: list[list[Branch]] = []
        self.keys: list[Keys] = []

    def result(
        self, name: str, pointwise: bool, args: Sequence[Any], shape: Sequence[int]
    ) -> Value | None:
        """Work out the axes of the operator `name`'s result, or return None if it has no rule."""
        if name in ("mm", "bmm"):
            return self._product(args[0], args[1], None, shape)
        if name in ("addmm", "baddbmm"):
            return self._product(args[1], args[2], args[0], shape)
        if name in ("mv", "dot", "vdot"):
            return self._vector_product(args[0], args[1])
        if name == "convolution":
            return self._convolution(args, shape)
        if name == "embedding":
            args[0].axes[0].keep_order()
            return Value([*args[1].axes, args[0].axes[1]], last=args[0].last)
        if name.startswith("_scaled_dot_product"):
            return self.attention(args[0], args[1], args[2])
        if name == "glu":
            return self._glu(args[0], args[1] if len(args) > 1 else -1)
        if name == "native_layer_norm":
            return self.layer_norm(args[0], args[2], args[3])
        if name == "native_group_norm":
            channels, groups = args[0].axes[1], args[6]
            reshaped([channels], [groups, channels.size // groups])
            self.group_norms[channels] = groups
            return self.channel_norm(*args[:3])
        if "batch_norm" in name:
            return self.channel_norm(*args[:5])
        if name in ("cat", "stack"):
            return self._join(name, args[0], (args[1] if len(args) > 1 else 0) % len(shape))
        if pointwise or name in _POINTWISE:
            return self._pointwise(name, [a for a in args if isinstance(a, Value)], shape)
        if "softmax" in name:
            return Value(args[0].axes)
        if name == "constant_pad_nd":
            return self.pad(args[0], args[1])
        if "pool" in name or "upsample" in name:
            return Value(kept_axes(args[0], shape), last=args[0].last)
        return self._reduction(name, args, shape)

    def note_view(self, name: str, args: Sequence[Any], axes: Sequence[Axis]) -> None:
        """Record any crop, or any sharing of key heads, that a view operator reveals."""
        before = args[0].axes
        if name == "select":
            axis = before[args[1]]
            self.kernels.note_range(axis, args[2] % axis.size, args[2] % axis.size + 1)
        elif name == "slice" and len(args) > 2:
            axis = before[args[1]]
            self.kernels.note_range(axis, *slice(*[*args[2:], None][:2]).indices(axis.size)[:2])
        elif name == "expand" and len(before) == len(axes) == 5:  # keys, repeated for their queries
            for dim in (dim for dim in (2, 3) if before[dim].size != axes[dim].size):
                self._share_heads(axes[dim - 1], axes[dim], axes[-1])

    def note_reading(self, weight: Value, axis: Axis) -> None:
        """Note that an operator sums over this axis of a weight."""
        if weight.weight is not None and axis in self.owners:
            self.reading[weight.weight].add(self.owners[axis][1])

    def note_layer(self, x: Value, weight: Value, bias: Value | None) -> frozenset[str]:
        """Record whether a layer reads the model's input, and return its tensors' names.

        Setting those tensors to zero makes the layer's output zero.
        """
        if not x.used:
            self.first |= weight.last
        return weight.last | (bias.last if bias else frozenset())

    def _product(self, a: Value, b: Value, bias: Value | None, shape: Sequence[int]) -> Value:
        a.axes[-1].couple(b.axes[-2])
        self.note_reading(a, a.axes[-1])
        self.note_reading(b, b.axes[-2])
        axes = broadcast([[*a.axes[:-1], b.axes[-1]], [*b.axes[:-2], a.axes[-2], b.axes[-1]]])
        axes = broadcast([axes, bias.axes if bias else []])
        if b.weight is None:
            if a.projection:
                self._note_keys(b, a.axes[-1].size)
            return Value(axes, last=self.note_layer(b, a, bias) if a.weight else frozenset())
        projection = None
        if b.axes[-1] in self.owners:
            tensors = dict([self.owners[b.axes[-1]]])
            tensors |= {bias.weight: 0} if bias and bias.weight and len(bias.axes) == 1 else {}
            projection = Projection(tensors, lambda: torch.arange(shape[-1]).expand(*shape))
        return Value(axes, last=self.note_layer(a, b, bias), projection=projection)

    def _vector_product(self, a: Value, vector: Value) -> Value:
        a.axes[-1].couple(vector.axes[0])
        self.note_reading(a, a.axes[-1])
        self.note_reading(vector, vector.axes[0])
        return Value(a.axes[:-1])

    def attention(self, query: Value, key: Value, value: Value, mask: Value | None = None) -> Value:
        """Couple the axes of a scaled dot-product attention, in which queries may share keys."""
        query.axes[-1].couple(key.axes[-1])
        self.head_axes.add(key.axes[-1])
        self._note_keys(key, key.axes[-1].size)
        if len(key.axes) > 3 and (each := query.axes[-3].size // key.axes[-3].size) > 1:
            groups, members = reshaped([query.axes[-3]], [key.axes[-3].size, each])
            broadcast([[groups], [key.axes[-3]], [value.axes[-3]]])
            self._share_heads(groups, members, key.axes[-1], value.axes[-1])
        heads = broadcast([given.axes[:-2] for given in (query, key, value, mask) if given])
        return Value([*heads, query.axes[-2], value.axes[-1]])

    def _share_heads(self, groups: Axis, members: Axis, *within_head: Axis) -> None:
        self.shared_heads |= dict.fromkeys(within_head, (groups.size, members.size))
        self.counts[members] = "queries"

    def _note_keys(self, key: Value, head_size: int) -> None:
        if key.projection:
            entries = key.projection.outputs().unique().tolist()
            self.keys += [Keys(*at, entries, head_size) for at in key.projection.tensors.items()]

    def _convolution(self, args: Sequence[Any], shape: Sequence[int]) -> Value:
        x, weight, bias, transposed, groups = *args[:3], args[6], args[8]
        group, inputs = reshaped([x.axes[1]], [groups, x.axes[1].size // groups])
        if transposed:
            weight.axes[0].couple(x.axes[1])
            outputs = joined("product", [group, weight.axes[1]]) if groups > 1 else weight.axes[1]
        else:
            weight.axes[1].couple(inputs)
            outputs = weight.axes[0]
            reshaped([outputs], [groups, shape[1] // groups])[0].couple(group)
        if groups > 1 and self.owners.get(weight.axes[1]) == (weight.weight, 1):
            self.groups[weight.weight] = groups, outputs if transposed else x.axes[1]
            self.counts[group] = "groups"
        for axis in (weight.axes[0 if transposed else 1], *weight.axes[2:]):
            self.note_reading(weight, axis)
        self.resolutions |= {name: list(shape[2:]) for name in weight.last}
        if bias:
            bias.axes[0].couple(outputs)
        axes = [x.axes[0], outputs, *self.kernels.convolve(args, shape)]
        return Value(axes, last=self.note_layer(x, weight, bias))

    def pad(self, x: Value, amounts: Sequence[int]) -> Value:
        """Record a padding, and give the result's axes. `amounts` has pairs from the last axis."""
        axes = list(x.axes)
        for back, (left, right) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
            if left or right:
                axis = x.axes[-back]
                axis.keep_order()
                axes[-back] = unknown(axis.size + left + right)
                self.kernels.note_padding(axis, axes[-back], max(left, 0), max(right, 0))
                self.kernels.note_range(axis, max(-left, 0), axis.size + min(right, 0))
        return Value(axes, last=x.last)

    def _glu(self, x: Value, dim: int) -> Value:
        axes, half = list(x.axes), x.axes[dim].size // 2
        axes[dim] = sliced(x.axes[dim], 0, half)
        axes[dim].couple(sliced(x.axes[dim], half, 2 * half))
        return Value(axes, last=x.last)

    def layer_norm(self, x: Value, weight: Value | None, bias: Value | None) -> Value:
        """Couple the weights of a norm across the last axis to that axis of `x`."""
        broadcast([each.axes for each in (x, weight, bias) if each])
        self.layer_norms.append((x.axes[-1], weight, bias))
        return self._scaled(x, weight, bias)

    def channel_norm(self, x: Value, weight: Value | None, bias: Value | None, *more: Any) -> Value:
        """Couple the tensors of a batch, group or instance norm to the channels of `x`."""
        for each in (weight, bias, *more):
            if isinstance(each, Value):
                each.axes[0].couple(x.axes[1])
        return self._scaled(x, weight, bias)

    def _scaled(self, x: Value, weight: Value | None, bias: Value | None) -> Value:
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
        # Before a convolution, the pieces around the longest are padding.
        sizes = [piece.axes[dim].size for piece in pieces]
        main = sizes.index(max(sizes))
        ends = sum(sizes[:main]), sum(sizes[main + 1 :])
        self.kernels.note_padding(pieces[main].axes[dim], along, *ends)
        return Value([*axes[:dim], along, *axes[dim:]])

    def _pointwise(self, name: str, values: Sequence[Value], shape: Sequence[int]) -> Value:
        axes = broadcast([value.axes for value in values])
        if [axis.size for axis in axes] != list(shape):
            return Value([unknown(size) for size in shape])
        x = values[0]
        if name in ("add", "sub") and len(values) == 2:
            return self._sum(axes, *sorted(values, key=lambda value: -len(value.used)))
        if name in ("mul", "div"):
            return self._scaling(name, axes, values)
        moment_of = x.moment_of if name in ("add", "sqrt", "rsqrt") else None
        return Value(axes, last=x.last if name in _KEEP_ZERO else frozenset(), moment_of=moment_of)

    def _sum(self, axes: Sequence[Axis], a: Value, b: Value) -> Value:
        terms = Branch(a.used - b.used, a.last), Branch(b.used - a.used, b.last)
        self.junctions.append([term for term in terms if term.last <= term.tensors])
        last = a.last | b.last if a.last and b.last else frozenset()
        for layer, bias in ((a, b), (b, a)):  # torch sometimes adds a linear layer's bias apart
            if layer.projection and bias.weight and len(bias.axes) == 1:
                tensors = layer.projection.tensors | {bias.weight: 0}
                projection = Projection(tensors, layer.projection.outputs)
                return Value(axes, last=last, projection=projection)
        return Value(axes, last=last)

    def _scaling(self, name: str, axes: Sequence[Axis], values: Sequence[Value]) -> Value:
        x, other = values[0], values[-1]
        last = min(values, key=lambda value: (not value.last, value.weight is None)).last
        last = last if name == "mul" else x.last
        # A weight that is scaled or masked is still that weight.
        masked = x.weight and other.weight and list(x.axes) == list(axes)
        if masked or all(not value.axes for value in values[1:]):
            return replace(x, last=x.last if masked else last)
        for scale, scaled in ((x, other), (other, x)):
            if scale.weight and scaled.normalised:
                self.layer_norms.append((scaled.normalised, scale, None))
                self.scales.add(scale.weight)
        return Value(axes, last=last, normalised=x.moment_of or other.moment_of)

    def _reduction(self, name: str, args: Sequence[Any], shape: Sequence[int]) -> Value | None:
        if name not in _REDUCTIONS or args[0].weight:
            return None
        x = args[0]
        dims = next((arg for arg in args[1:] if isinstance(arg, list)), range(len(x.axes)))
        if name in ("max", "min") and len(args) > 1:
            dims = [args[1]]
        gone = {dim % max(len(x.axes), 1) for dim in dims}
        left = [axis for dim, axis in enumerate(x.axes) if dim not in gone]
        moment = name in ("mean", "var", "std") and len(gone) == 1 and len(x.axes) > 1
        moment_of = x.axes[min(gone)] if moment else None
        return Value(reshaped(left, shape), last=x.last, moment_of=moment_of)
