"""Do the per-layer bookkeeping of a forward pass in one operator, to launch fewer kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)

_Place = tuple[dict[str, Any], str]
"""A tensor's place in a module: the dict that holds it, and its key."""


class Batching:
    """Casts all weights to `dtype` in one operator, and bumps all batch norms' counters in one.

    Neither changes a result, and outside `forward` the model is as its author wrote it.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        self._model, self._dtype = model, dtype
        self._norms = [
            norm
            for norm in model.modules()
            if isinstance(norm, _NORMS) and type(norm) in _NORMS
            # without a momentum, a norm reads its counter
            if norm.track_running_stats and norm.momentum is not None
        ]
        self._cast: list[_Place] | None = [] if dtype == torch.float32 else None

    @contextmanager
    def forward(self) -> Iterator[None]:
        """Wrap a training forward pass, updating counters and casting weights all at once."""
        counters = [(n._buffers, "num_batches_tracked") for n in self._norms if n.training]
        if counters:
            torch._foreach_add_(_held(counters), 1)
        with _replaced(counters, [None] * len(counters)), self._casting():
            yield

    @contextmanager
    def _casting(self) -> Iterator[None]:
        if self._cast is None:
            with _Uses(self._dtype) as uses:
                yield
            self._cast = [
                (module._parameters, name)
                for module in self._model.modules()
                for name, parameter in module._parameters.items()
                if uses.casts.get(id(parameter)) == [True]
            ]
            return
        places = [(held, name) for held, name in self._cast if held[name].requires_grad]
        apply: Any = _Cast.apply
        with _replaced(places, apply(self._dtype, *_held(places)) if places else ()):
            yield


class _Uses(TorchDispatchMode):
    """Records, for each use of each parameter, whether that use was a cast to `dtype`."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dtype = dtype
        self.casts: defaultdict[int, list[bool]] = defaultdict(list)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        cast = func is torch.ops.aten._to_copy.default and result.dtype == self._dtype
        for argument in tree_leaves((args, kwargs)):
            if isinstance(argument, nn.Parameter):
                self.casts[id(argument)].append(cast and argument.dtype == torch.float32)
        return result


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        return tuple(_converted(weights, dtype))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wide = iter(_converted([g for g in gradients if g is not None], torch.float32))
        return None, *(None if gradient is None else next(wide) for gradient in gradients)


def _converted(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    if copies:
        torch._foreach_copy_(copies, list(tensors))
    return copies


def _held(places: Sequence[_Place]) -> list[Tensor]:
    return [held[name] for held, name in places]


@contextmanager
def _replaced(places: Sequence[_Place], tensors: Sequence[Tensor | None]) -> Iterator[None]:
    def put(values: Sequence[Tensor | None]) -> None:
        for (held, name), value in zip(places, values, strict=True):
            held[name] = value

    own = _held(places)
    put(tensors)
    try:
        yield
    finally:
        put(own)
