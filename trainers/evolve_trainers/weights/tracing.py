"""Finding a model's layout from one forward pass."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from evolve_trainers.weights import operators
from evolve_trainers.weights.axes import Axis, unknown
from evolve_trainers.weights.examples import as_arguments, run, tensors_in
from evolve_trainers.weights.layout import Channels, Layout, by_shapes, layers_of, tensors_of
from evolve_trainers.weights.operators import Findings, Projection, Value

_VIEWS = operators.RESHAPES | operators.MOVES | operators.SPLITS | operators.COPIES
_MOST_WRITERS = 8
"""A residual stream has hundreds, and its first few are enough to recognise it."""


def trace(model: nn.Module, example: Any) -> Layout:
    """The model's layout or, if it cannot be traced, its names and shapes with the reason."""
    try:
        tracer, example = _Tracer(model), as_arguments(model, example)
        with tracer:
            output = run(model, example)
        return tracer.layout(output)
    except Exception as error:  # the user's code may raise anything
        reason = str(error).strip().partition("\n")[0][:200]
        return by_shapes(tensors_of(model), f"{type(error).__name__}: {reason}")


class _Tracer(TorchDispatchMode):
    """Follows axes through the operators that run, so Python's control flow is no obstacle."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._model, self._found = model, Findings()
        self._values = WeakIdKeyDictionary()
        self._own: dict[str, Value] = {}
        self._parameters = {name for name, _ in model.named_parameters()}
        for name, tensor in tensors_of(model).items():
            if tensor not in self._values:
                axes, only = [Axis(size) for size in tensor.shape], frozenset([name])
                self._values[tensor] = Value(axes, only, only, name)
                self._found.owners |= {axis: (name, dim) for dim, axis in enumerate(axes)}
            self._own[name] = self._values[tensor]

    def _value(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._value(item) for item in given]
        if isinstance(given, Tensor) and given not in self._values:
            self._values[given] = Value([unknown(size) for size in given.shape])
        return self._values[given] if isinstance(given, Tensor) else given

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given, inputs = self._value(args), self._value(tensors_in([args, kwargs]))
        result = func(*args, **(kwargs or {}))
        outputs, name = tensors_in(result), func.overloadpacket.__name__.rstrip("_")
        if not inputs or not outputs or name.endswith("_like") or name.startswith("new_"):
            return result
        if name in _VIEWS:
            x, views = given[0], operators.viewed(name, given, [t.shape for t in outputs])
            for place, (tensor, axes) in enumerate(zip(outputs, views, strict=True)):
                projection = x.projection
                if projection and name not in operators.COPIES:
                    view = partial(_view, projection, func, args[1:], place, tensor.shape)
                    projection = Projection(projection.tensors, view)
                self._values[tensor] = replace(x, axes=axes, projection=projection)
            return result
        shape = outputs[0].shape
        value = self._found.result(name, torch.Tag.pointwise in func.tags, given, shape)
        if value is None:
            for each in inputs:
                if each.weight in self._parameters:
                    raise NotImplementedError(f"{each.weight} is used by {func.overloadpacket}")
                for axis in each.axes:
                    axis.keep_order()
            value = Value(operators.kept_axes(inputs[0], shape))
        used = frozenset[str]().union(*(each.used for each in inputs))
        self._values[outputs[0]] = replace(value, used=used)
        return result

    def layout(self, output: Any) -> Layout:
        found, last = self._found, set[str]()
        for value in self._value(tensors_in(output)):
            last |= value.last
            for axis in value.axes:
                axis.keep_order()
        layers = layers_of(self._model)
        for layer in layers.values():
            names = set(layer.tensors.values())
            layer.first, layer.last = bool(names & found.first), bool(names & last)
            layer.resolution = next(
                (found.resolutions[n] for n in names & {*found.resolutions}), []
            )
        reading = {n: sorted(found.reading[v.weight or n]) for n, v in self._own.items()}
        writers: dict[Axis, list[str]] = defaultdict(list)
        for name, value in self._own.items():
            for dim, axis in enumerate(value.axes):
                if dim not in reading[name]:
                    writers[axis.root].append(name)
        groups: dict[Axis, int] = {}

        def channels(axis: Axis) -> Channels:
            if axis in found.kernels:
                return Channels(size=axis.size, kind="kernel")
            root = axis.root
            parts = [] if root.kind == "plain" else root.leaves(root.kind)
            return Channels(
                size=root.size,
                kind=root.kind,
                parts=[channels(part) for part in parts],
                group=None if root.ordered or parts else groups.setdefault(root, len(groups)),
                writers=writers[root][:_MOST_WRITERS],
            )

        normalised = {axis.root for axis, _, _ in found.layer_norms}
        norms = {value.weight for _, *values in found.layer_norms for value in values if value}
        return Layout(
            layers=layers,
            axes={name: list(map(channels, value.axes)) for name, value in self._own.items()},
            reading=reading,
            scales=sorted(found.scales),
            head_sizes={keys.tensor: keys.head_size for keys in found.keys},
            junctions=found.junctions,
            keys=found.keys,
            normalised={
                name: [dim for dim, axis in enumerate(value.axes) if axis.root in normalised]
                for name, value in self._own.items()
                if name not in norms
            },
            layer_scales=[name for name in found.scales if name in norms],
        )


def _view(source: Projection, func: Any, args: Any, place: int, shape: torch.Size) -> Tensor:
    outputs = source.outputs()
    if func.overloadpacket.__name__.rstrip("_") in operators.RESHAPES:
        return outputs.reshape(shape)
    return tensors_in(func(outputs, *args))[place]
