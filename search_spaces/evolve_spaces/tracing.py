"""Trace a module to find its cost and a hash of its structure, quickly enough for a search."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from evolve.core.memo import BoundedCache
from evolve_spaces.flops import Count, FlopCounter, derives_weight

_DEEPEST = 6
"""The number of levels of nested attributes that are compared between two networks."""
_PLAIN = (int, float, bool, str, type(None), type(...), torch.dtype, torch.device, torch.Size)
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_META = torch.device("meta")
_NO_WORK = Count()


class Trace(NamedTuple):
    """A model with the FLOPs and the torch calls that were recorded in one forward pass."""

    model: nn.Module
    work: Count
    calls: list[tuple[Any, ...]]
    """Each torch function that the build and the pass called, with its arguments and sources."""

    def cost(self, inputs: Sequence[Sequence[int]] = ()) -> dict[str, int]:
        """Return `params` and, if known, `flops` for each example in inputs of these shapes."""
        params = sum(p.numel() for p in self.model.parameters() if not nn.parameter.is_lazy(p))
        return self.work.cost(inputs) | {"params": params}

    def signature(self) -> str:
        """Hash the network's layers, attributes and operations, alike in every process."""
        layers = [
            (name, type(module).__qualname__, _attributes(module, _DEEPEST))
            for name, module in self.model.named_modules()
        ]
        calls = [(getattr(func, "__name__", ""), *rest) for func, *rest in self.calls]
        return hashlib.sha256(repr((layers, calls)).encode()).hexdigest()[:24]


class _Shape(NamedTuple):
    size: torch.Size
    dtype: torch.dtype


class _Effect(NamedTuple):
    """The cached FLOPs and output shapes of a torch call with arguments of given shapes."""

    work: Count | None
    """The call's FLOPs, or None if it cannot run on the meta device."""
    result: Any
    """The shapes of the call's result, or `_FIRST`, or None if the call must run each time."""


_FIRST = "the first tensor among its arguments"


class Tracer:
    """Traces models quickly, by caching each torch call's result shapes by its argument shapes.

    The meta device alone would not do: it works out most shapes in Python, more slowly than a CPU
    computes a small network.
    """

    def __init__(self) -> None:
        self._effects: dict[Hashable, _Effect] = BoundedCache(100_000)

    def __reduce__(self) -> tuple[type[Tracer], tuple[()]]:
        return Tracer, ()  # not all of torch's functions can be pickled

    def trace(self, build: Callable[[], nn.Module], example: Tensor) -> Trace:
        """Build a model and pass `example` through it. Its errors are those of a real pass."""
        with suppress(Exception), _META:  # this fails if the model reads a tensor's values, say
            return self._trace(build, example.to(_META), on_meta=True)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self._trace(build, example, on_meta=False)

    def _trace(self, build: Callable[[], nn.Module], example: Tensor, on_meta: bool) -> Trace:
        recorder = _Recorder(self._effects, on_meta)
        with recorder:
            model = build().eval()
        weights = [*model.parameters(), *model.buffers()]
        recorder.work, recorder.weights = Count(), {id(weight) for weight in weights}
        # Only a counter of the real pass sees into TorchScript, and into calls that need values.
        real = not on_meta or any(isinstance(m, torch.jit.ScriptModule) for m in model.modules())
        counter = FlopCounter(weights) if real else None
        recorder.skips = not real
        with torch.no_grad(), counter or nullcontext(), recorder:
            model(example)
        return Trace(model, counter.count if counter else recorder.work, recorder.calls)


class _Recorder(TorchFunctionMode):
    """Records torch calls. With `skips`, it answers calls that it has seen before from a cache."""

    def __init__(self, effects: dict[Hashable, _Effect], skips: bool) -> None:
        super().__init__()
        self._effects, self.skips = effects, skips
        self.work = Count()
        self.weights: set[int] = set()
        """The ids of the model's tensors, and of those computed from them alone."""
        self.calls: list[tuple[Any, ...]] = []
        self._numbers: dict[int, tuple[int, Tensor]] = {}
        """Each tensor's serial number, by id. The tensor is kept so that its id is not reused."""
        self._held: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("__get__", "__set__", "dim", "size", "__hash__"):
            result = func(*args, **kwargs)
            if isinstance(result, Tensor) and id(args[0]) in self.weights:  # as in `weight.T`
                self.weights.add(id(result))
                self._held.append(result)
            return result
        tensors: list[Tensor] = []
        key = func, _described(args, tensors), _described(tuple(kwargs.items()), tensors)
        weights = tuple(id(tensor) in self.weights for tensor in tensors)
        if self.skips:
            result = self._call(key, weights, tensors, args, kwargs)
        else:
            result = func(*args, **kwargs)
        outputs = result if isinstance(result, tuple | list) else (result,)
        if derives_weight(getattr(func, "__name__", ""), weights):
            self.weights.update(id(output) for output in outputs if isinstance(output, Tensor))
        self.calls.append((*key, [self._number(t) for t in (*tensors, *outputs)]))
        return result

    def _call(
        self, key: Any, weights: tuple[bool, ...], tensors: list[Tensor], args: Any, kwargs: Any
    ) -> Any:
        func = key[0]
        if (effect := self._effects.get((key, weights))) is None:
            effect = self._effects[key, weights] = _effect(func, args, kwargs, self.weights)
        if effect.work is None:
            with FlopCounter(itertools.compress(tensors, weights)) as counter:
                result = func(*args, **kwargs)
            self.work += counter.count
            return result
        if effect.work != _NO_WORK:
            self.work += effect.work
        if effect.result is None or not all(tensor.is_meta for tensor in tensors):
            return func(*args, **kwargs)
        return tensors[0] if effect.result is _FIRST else _made(effect.result)

    def _number(self, value: object) -> int | None:
        if not isinstance(value, Tensor):
            return None
        return self._numbers.setdefault(id(value), (len(self._numbers), value))[0]


def _effect(func: Any, args: Any, kwargs: Any, weights: set[int]) -> _Effect:
    """Run a call on meta copies of its tensors, to find its FLOPs and result shapes.

    `weights` holds the ids of the tensors that count as weights.
    """
    copies: list[Tensor] = []
    copied_weights = []

    def copied(value: Any) -> Any:
        if isinstance(value, Tensor):
            copies.append(torch.empty(value.shape, dtype=value.dtype, device=_META))
            if id(value) in weights:
                copied_weights.append(copies[-1])
            return copies[-1]
        return type(value)(map(copied, value)) if type(value) in (tuple, list) else value

    try:
        args, kwargs = copied(args), {name: copied(value) for name, value in kwargs.items()}
        before = [copy.shape for copy in copies]
        with _META, FlopCounter(copied_weights) as counter:
            result = func(*args, **kwargs)
    except Exception:  # it needs values, or it is wrong and the real call will say so
        return _Effect(None, None)
    if before != [copy.shape for copy in copies]:
        return _Effect(counter.count, None)
    return _Effect(counter.count, _FIRST if copies and result is copies[0] else _shapes(result))


def _shapes(result: Any) -> Any:
    if type(result) is Tensor and result.is_meta:
        return _Shape(result.shape, result.dtype)
    if type(result) is not tuple:
        return None
    shapes = [_shapes(part) for part in result]
    known = all(part is None or shape for part, shape in zip(result, shapes, strict=True))
    return shapes if known else None


def _made(shapes: Any) -> Any:
    if isinstance(shapes, _Shape):
        return torch.empty(shapes.size, dtype=shapes.dtype, device=_META)
    return None if shapes is None else tuple(map(_made, shapes))


def _described(value: Any, tensors: list[Tensor], depth: int = _DEEPEST) -> Hashable:
    """Make a hashable description of a value, without memory addresses.

    Its tensors are described by shape, and appended to `tensors`.
    """
    kind = type(value)
    if kind in _PLAIN:
        # Python treats 1, 1.0 and True as equal
        return repr(value) if kind in (float, bool) else value
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.dtype
    if isinstance(value, tuple | list):
        return kind is list, *[_described(part, tensors, depth) for part in value]
    if isinstance(value, slice):
        return "slice", _described((value.start, value.stop, value.step), tensors, depth)
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).digest()
    name: str = getattr(value, "__qualname__", kind.__qualname__)
    if depth == 0 or isinstance(value, type | nn.Module):
        return name
    if isinstance(value, Mapping):
        return _described(tuple(value.items()), tensors, depth - 1)
    return name, _attributes(value, depth - 1)


def _attributes(owner: object, depth: int) -> Hashable:
    own = [
        pair for pair in getattr(owner, "__dict__", {}).items() if pair[0] not in _OF_EVERY_MODULE
    ]
    return _described(own, [], depth)
