"""What any module costs and computes, found quickly enough to weigh hundreds for each proposal."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

_REMEMBERED = 100_000
_DEEPEST = 6
"""How far into a module's attributes two networks are compared."""
_PLAIN = (int, float, bool, str, type(None), type(...), torch.dtype, torch.device, torch.Size)
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_META = torch.device("meta")


class Trace(NamedTuple):
    """A model after one forward pass, on the meta device if it can run there."""

    model: nn.Module
    flops: int
    calls: list[tuple[Any, ...]]
    """Each torch function that the build and the pass called, with its arguments and sources."""

    def cost(self) -> dict[str, int]:
        params = sum(parameter.numel() for parameter in self.model.parameters())
        return {"flops": self.flops, "params": params}

    def signature(self) -> str:
        """Equal for networks with the same layers, attributes and operations, in any process."""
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
    """What a call does, if it depends on its arguments' shapes alone."""

    flops: int
    result: Any
    """Its shapes, or `_FIRST`. None if the call has to be made each time."""


_FIRST = "the first tensor among its arguments"


class Tracer:
    """Remembers each call's result by its arguments' shapes, which a space's networks share.

    The meta device alone would not do: it works out most shapes in Python, more slowly than a CPU
    computes a small network.
    """

    def __init__(self) -> None:
        self._effects: dict[Hashable, _Effect] = {}

    def __reduce__(self) -> tuple[type[Tracer], tuple[()]]:
        return Tracer, ()  # not all of torch's functions can be pickled

    def trace(self, build: Callable[[], nn.Module], example: Tensor) -> Trace:
        """Build a model and pass `example` through it. Its errors are those of a real pass."""
        if len(self._effects) > _REMEMBERED:
            self._effects.clear()
        with suppress(Exception), _META:  # it reads a tensor's values, say
            return self._trace(build, example.to(_META), on_meta=True)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self._trace(build, example, on_meta=False)

    def _trace(self, build: Callable[[], nn.Module], example: Tensor, on_meta: bool) -> Trace:
        with _Recorder(self._effects, on_meta) as recorder:
            model = build().eval()
            before = recorder.flops
            with torch.no_grad():
                model(example)
        return Trace(model, (recorder.flops - before) // 2, recorder.calls)


class _Recorder(TorchFunctionMode):
    def __init__(self, effects: dict[Hashable, _Effect], on_meta: bool) -> None:
        super().__init__()
        self._effects, self._on_meta = effects, on_meta
        self.flops = 0
        self.calls: list[tuple[Any, ...]] = []
        self._numbers: dict[int, tuple[int, Tensor]] = {}
        """Each tensor is held, so that no other gets its id."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("__get__", "__set__", "dim", "size", "__hash__"):
            return func(*args, **kwargs)
        tensors: list[Tensor] = []
        key = func, _described(args, tensors), _described(tuple(kwargs.items()), tensors)
        if (effect := self._effects.get(key)) is None:
            effect = self._effects[key] = _effect(func, args, kwargs)
        if effect.result is None or not (self._on_meta and all(t.is_meta for t in tensors)):
            result = func(*args, **kwargs)
        else:
            result = tensors[0] if effect.result is _FIRST else _made(effect.result)
        self.flops += effect.flops
        outputs = result if isinstance(result, tuple | list) else (result,)
        self.calls.append((*key, [self._number(t) for t in (*tensors, *outputs)]))
        return result

    def _number(self, value: object) -> int | None:
        if not isinstance(value, Tensor):
            return None
        return self._numbers.setdefault(id(value), (len(self._numbers), value))[0]


def _effect(func: Any, args: Any, kwargs: Any) -> _Effect:
    """From a call on meta copies. On the CPU, torch's counter would score fused attention as 0."""
    copies: list[Tensor] = []

    def copied(value: Any) -> Any:
        if isinstance(value, Tensor):
            copies.append(torch.empty(value.shape, dtype=value.dtype, device=_META))
            return copies[-1]
        return type(value)(map(copied, value)) if type(value) in (tuple, list) else value

    try:
        args, kwargs = copied(args), {name: copied(value) for name, value in kwargs.items()}
        before = [copy.shape for copy in copies]
        with _META, FlopCounterMode(display=False) as counter:
            result = func(*args, **kwargs)
    except Exception:  # it needs values, or it is wrong and the real call will say so
        return _Effect(0, None)
    flops = counter.get_total_flops()
    if before != [copy.shape for copy in copies]:
        return _Effect(flops, None)
    return _Effect(flops, _FIRST if copies and result is copies[0] else _shapes(result))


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
    """The value with no address in it, and with its tensors as their shapes."""
    kind = type(value)
    if kind in _PLAIN:
        return repr(value) if kind in (float, bool) else value  # 1, 1.0 and True are equal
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
