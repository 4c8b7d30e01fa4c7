"""What the network of a sweep's config costs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evolve.core.tensors import definition
from evolve.errors import UsageError
from evolve.sweeps.example import arguments
from evolve.sweeps.networks import Network
from evolve_spaces.tracing import Tracer


class _Declined(Exception):
    """`build` returned None."""


class Surveyor:
    def __init__(self, build: Callable[..., Any], example: str) -> None:
        self._build, self._example, self._tracer = build, example, Tracer()
        lengths: list[int] = []
        arguments(example, lambda _, shape: lengths.extend(shape[:1]))
        self._batch = max(lengths[0], 1) if lengths else 1

    def __call__(self, config: dict[str, Any]) -> Network | None:
        try:
            traced = self._tracer.trace(partial(self._model, config), torch.empty(0))
        except _Declined:
            return None
        return Network(traced.cost() | {"flops": traced.flops // self._batch}, traced.signature())

    def _model(self, config: dict[str, Any]) -> nn.Module:
        if (model := self._build(config)) is None:
            raise _Declined
        if not isinstance(model, nn.Module):
            raise UsageError(
                f"build returned a {type(model).__name__}. Return a torch.nn.Module."
                + definition(self._build)
            )
        return _OnExample(model, self._example)


class _OnExample(nn.Module):
    """A model with any arguments, as one with a single input that only gives the device."""

    def __init__(self, model: nn.Module, example: str) -> None:
        super().__init__()
        self.model, self._example = model, example

    def forward(self, like: Tensor) -> Any:
        positional, named = arguments(
            self._example, lambda dtype, shape: like.new_ones(shape, dtype=getattr(torch, dtype))
        )
        return self.model(*positional, **named)
