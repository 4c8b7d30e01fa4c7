"""Find a model's layout by following axes through a forward pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from evolve_trainers.weights import examples
from evolve_trainers.weights.axes import Axis, unknown
from evolve_trainers.weights.examples import tensors_in
from evolve_trainers.weights.layers import RULES
from evolve_trainers.weights.layout import (
    Channels,
    Groups,
    Layout,
    by_shapes,
    layers_of,
    tensors_of,
)
from evolve_trainers.weights.operators import Findings
from evolve_trainers.weights.values import (
    COPIES,
    RESHAPES,
    VIEWS,
    Projection,
    Value,
    kept_axes,
    viewed,
)

_MOST_WRITERS = 8
"""The most producing tensors that are stored for an axis. A few identify a residual stream."""
_CONSTANTS = {"zeros", "ones", "full", "empty"}
_LOOK_UPS = ("index", "embedding", "gather", "repeat")
_MISFITS = (TypeError, LookupError, AttributeError, ValueError, ArithmeticError)
"""What a rule raises for arguments that it does not expect. The operator then counts as unknown."""


def trace(model: nn.Module, example: Any) -> Layout:
    """Run the model on the example to find its layout, which says how its weights' axes relate.

    If the pass fails, the layout has only the tensors' shapes and the error.
    """
    try:
        tracer, arguments = _Tracer(model), examples.as_arguments(model, example)
        with tracer, _WholeLayers(tracer):
            outputs = [examples.run(model, arguments)]
        if tracer.unused:  # an auxiliary head, say, runs only in training
            with examples.forked_generators(model), examples.buffers_restored(model):  # noqa: SIM117
                with suppress(Exception), tracer, _WholeLayers(tracer):
                    outputs.append(examples.run(model, arguments, training=True))
        return tracer.layout(outputs)
    except Exception as error:  # the user's code may raise anything
        reason = str(error).strip().partition("\n")[0][:200]
        return by_shapes(tensors_of(model), f"{type(error).__name__}: {reason}")


class _Tracer(TorchDispatchMode):
    """Follows axes through the operators that run, so Python's control flow is no obstacle."""

    supports_higher_order_operators = True

    def __init__(self, model: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._model, self._found = model, Findings()
        self._values = WeakIdKeyDictionary()
        self._own: dict[str, Value] = {}
        self._in_layer = False
        self._unknown: set[str] = set()
        for name, tensor in tensors_of(model).items():
            if tensor not in self._values:
                axes, only = [Axis(size) for size in tensor.shape], frozenset([name])
                self._values[tensor] = Value(axes, only, only, name)
                self._found.owners |= {axis: (name, dim) for dim, axis in enumerate(axes)}
            self._own[name] = self._values[tensor]
        self._parameters = {name for name, _ in model.named_parameters() if name in self._own}
        self.unused = set(self._parameters)
        """The names of the parameters that no operator has used yet."""

    def _value(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._value(item) for item in given]
        if isinstance(given, Tensor) and given not in self._values:
            self._values[given] = Value([unknown(size) for size in given.shape])
        return self._values[given] if isinstance(given, Tensor) else given

    def _record(
        self, outputs: Sequence[Tensor], values: Sequence[Value], inputs: Sequence[Value]
    ) -> None:
        used = frozenset[str]().union(*(each.used for each in inputs))
        self.unused.difference_update(each.weight for each in inputs)
        for tensor, value in zip(outputs, values, strict=False):
            self._values[tensor] = replace(value, used=used)

    def keep_order(self, tensor: Tensor) -> None:
        """Note that something which the tracer cannot follow depends on the tensor's order."""
        for axis in self._value(tensor).axes:
            axis.keep_order()

    def run_layer(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call a function that has a rule of its own, and ignore the operators inside it."""
        self._in_layer = True
        try:
            result = func(*args, **kwargs)
        finally:
            self._in_layer = False
        inputs, outputs = self._value(tensors_in([args, kwargs])), tensors_in(result)
        named = {name: self._value(value) for name, value in kwargs.items()}
        try:
            values = RULES[func](self._found, *self._value(args), **named)
        except _MISFITS:
            values = [self._without_rule(func.__name__, inputs, outputs[0].shape)]
        self._record(outputs, values, inputs)
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._in_layer:
            return func(*args, **(kwargs or {}))
        given, inputs = self._value(args), self._value(tensors_in([args, kwargs]))
        result = func(*args, **(kwargs or {}))
        outputs = tensors_in(result)
        name = getattr(func, "overloadpacket", func).__name__.rstrip("_")
        if outputs and (name in _CONSTANTS or name.endswith("_like") or name.startswith("new_")):
            self._values[outputs[0]] = Value([Axis(size) for size in outputs[0].shape])
        elif inputs and outputs and name in VIEWS:
            self._follow_view(func, name, args, given, outputs)
        elif inputs and outputs:
            shape, pointwise = outputs[0].shape, torch.Tag.pointwise in getattr(func, "tags", ())
            try:
                value = self._found.result(name, pointwise, given, shape)
            except _MISFITS:
                value = None
            self._record(outputs, [value or self._without_rule(name, inputs, shape)], inputs)
            if outputs[0] is args[0] and (base := args[0]._base) is not None:  # a slice was filled
                whole, part = self._value([base, outputs[0]])
                self._values[base] = replace(whole, used=whole.used | part.used)
        return result

    def _follow_view(
        self, func: Any, name: str, args: Any, given: Any, outputs: Sequence[Tensor]
    ) -> None:
        x, views = given[0], viewed(name, given, [tensor.shape for tensor in outputs])
        self._found.note_view(name, given, views[0])
        for place, (tensor, axes) in enumerate(zip(outputs, views, strict=True)):
            projection = x.projection
            if projection and name not in COPIES:
                view = partial(_view, projection, func, args[1:], place, tensor.shape)
                projection = Projection(projection.tensors, view)
            self._values[tensor] = replace(x, axes=axes, projection=projection)

    def _without_rule(self, name: str, inputs: Sequence[Value], shape: Sequence[int]) -> Value:
        """Give the result of an operator that has no rule, and fix the order of its inputs' axes.

        A child then inherits the leading slices of its weights.
        """
        for axis in (axis for each in inputs for axis in each.axes):
            axis.keep_order()
        weights = [each for each in inputs if each.weight in self._parameters]
        if not weights or any(word in name for word in _LOOK_UPS):
            return Value(kept_axes(inputs[0], shape))
        self._unknown.add(name)
        for weight in weights:  # by torch's convention, the first axis is that of the outputs
            for axis in weight.axes[1:]:
                self._found.note_reading(weight, axis)
        if all(len(weight.axes) < 2 for weight in weights):
            return Value(kept_axes(inputs[0], shape))
        return Value([unknown(size) for size in shape])

    def layout(self, output: Any) -> Layout:
        """Build the model's Layout from the trace, given the `output` that the model returned."""
        found, last = self._found, set[str]()
        for tensor in tensors_in(output):
            last |= self._value(tensor).last
            self.keep_order(tensor)
        layers = layers_of(self._model)
        for layer in layers.values():
            names = set(layer.tensors.values())
            layer.first, layer.last = bool(names & found.first), bool(names & last)
            layer.resolution = next(
                (found.resolutions[name] for name in sorted(names) if name in found.resolutions), []
            )
        for name in self.unused:
            found.reading[name] = set(range(1, len(self._own[name].axes)))
        reading = {n: sorted(found.reading[v.weight or n]) for n, v in self._own.items()}
        describe = _Describer(found, self._own, reading)
        normalised = {axis.root for axis, _, _ in found.layer_norms}
        norms = {value.weight for _, *values in found.layer_norms for value in values if value}
        group_norms = {axis.root: groups for axis, groups in found.group_norms.items()}
        return Layout(
            layers=layers,
            axes={name: list(map(describe, value.axes)) for name, value in self._own.items()},
            reading=reading,
            groups={
                name: Groups(count=groups, channels=describe(channels))
                for name, (groups, channels) in found.groups.items()
            },
            scales=sorted(found.scales),
            head_sizes={keys.tensor: keys.head_size for keys in found.keys},
            unknown_operators=sorted(self._unknown),
            junctions=found.junctions,
            keys=found.keys,
            normalised={
                name: [dim for dim, axis in enumerate(value.axes) if axis.root in normalised]
                for name, value in self._own.items()
                if name not in norms
            },
            layer_scales=[name for name in found.scales if name in norms],
            group_normalised={
                (name, dim): group_norms[axis.root]
                for axis, (name, dim) in found.owners.items()
                if axis.root in group_norms
            },
            weight_norms=found.weight_norms,
        )


class _WholeLayers(TorchFunctionMode):
    """Hands the tracer those of torch's functions that have a rule of their own."""

    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in RULES:
            return self._tracer.run_layer(func, args, kwargs or {})
        if func in (Tensor.data_ptr, Tensor.numpy, Tensor.__array__):  # as for a Triton kernel
            self._tracer.keep_order(args[0])
        return func(*args, **(kwargs or {}))


class _Describer:
    """Turns a traced Axis into Channels, which can be stored."""

    def __init__(
        self, found: Findings, own: dict[str, Value], reading: dict[str, list[int]]
    ) -> None:
        self._kernels = {axis.root: kernel for axis, kernel in found.kernels.of_axis.items()}
        self._counts = {axis.root: what for axis, what in found.counts.items()}
        self._heads = {a.leaves("product")[0]: heads for a, heads in found.shared_heads.items()}
        # A rotary embedding splits a head in halves, which are no pieces of a fused projection.
        heads = (axis.root for axis in (*found.head_axes, *found.shared_heads))
        self._whole = {root for root in heads if root.kind == "concat"}
        self._numbers: dict[Axis, int] = {}
        self._writers: dict[Axis, list[str]] = defaultdict(list)
        for name, value in own.items():
            for dim, axis in enumerate(value.axes):
                if dim not in reading[name]:
                    self._writers[axis.root].append(name)

    def __call__(self, axis: Axis) -> Channels:
        if kernel := self._kernels.get(axis.root):
            origin, dilation = kernel.origin, kernel.dilation
            return Channels(size=axis.size, kind="kernel", origin=origin, dilation=dilation)
        root = axis.root
        parts = [] if root.kind == "plain" else root.leaves(root.kind, self._whole)
        free = not (root.ordered or parts)
        return Channels(
            size=root.size,
            kind=root.kind,
            parts=[self(part) for part in parts],
            group=self._numbers.setdefault(root, len(self._numbers)) if free else None,
            writers=self._writers[root][:_MOST_WRITERS],
            counts=self._counts.get(root),
            shared_heads=self._heads.get(root),
        )


def _view(source: Projection, func: Any, args: Any, place: int, shape: torch.Size) -> Tensor:
    outputs = source.outputs()
    if func.overloadpacket.__name__.rstrip("_") in RESHAPES:
        return outputs.reshape(shape)
    return tensors_in(func(outputs, *args))[place]
