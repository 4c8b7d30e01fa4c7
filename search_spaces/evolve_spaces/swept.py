"""Find the cost and identity of the network that a sweep's `build` gives for a config."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evolve.core.tensors import definition
from evolve.errors import UsageError
from evolve.sweeps.example import restore, ways_to_pass
from evolve.sweeps.networks import Network
from evolve_spaces.tracing import Trace, Tracer


class _Declined(Exception):
    """Raised when the user's `build` returns None to skip a config."""


class Surveyor:
    """Builds a sweep config's network to find its cost and signature.

    It returns None if `build` skips the config.
    """

    def __init__(self, build: Callable[..., Any], example: str) -> None:
        self._build, self._example, self._tracer = build, example, Tracer()
        self._shapes: list[list[int]] = []
        restore(example, self._note_shape)
        self._wrappers = [_OnExample, _OnWholeExample]
        """The ways to pass the example to a model, with the one that last worked first."""

    def _note_shape(self, _dtype: str, shape: list[int]) -> Tensor:
        self._shapes.append(shape)
        return torch.empty(0)

    def __call__(self, config: dict[str, Any]) -> Network | None:
        try:
            traced = self._trace(config)
        except _Declined:
            return None
        return Network(traced.cost(self._shapes), traced.signature())

    def _trace(self, config: dict[str, Any]) -> Trace:
        first, second = (partial(self._model, wrapper, config) for wrapper in self._wrappers)
        try:
            return self._tracer.trace(first, torch.empty(0))
        except _Declined:
            raise
        except Exception:  # the user's code may raise anything
            with suppress(Exception):
                traced = self._tracer.trace(second, torch.empty(0))
                self._wrappers.reverse()
                return traced
            raise

    def _model(self, wrapper: type[_OnExample], config: dict[str, Any]) -> nn.Module:
        if (model := self._build(config)) is None:
            raise _Declined
        if not isinstance(model, nn.Module):
            raise UsageError(
                f"build returned a {type(model).__name__}. Return a torch.nn.Module."
                + definition(self._build)
            )
        return wrapper(model, self._example)


class _OnExample(nn.Module):
    """Wraps a model so that each call runs it on a made-up input shaped like the example."""

    way = 0

    def __init__(self, model: nn.Module, example: str) -> None:
        super().__init__()
        self.model, self._example = model, example

    def forward(self, like: Tensor) -> Any:
        example = restore(
            self._example, lambda dtype, shape: like.new_ones(shape, dtype=getattr(torch, dtype))
        )
        positional, named = ways_to_pass(example, self.model.forward)[self.way]
        return self.model(*positional, **named)


class _OnWholeExample(_OnExample):
    """Like `_OnExample`, but passes the example as one argument, without unpacking it."""

    way = -1
