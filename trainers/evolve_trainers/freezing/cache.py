"""Cache the frozen layers' output for every example, so that they run only once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evolve_trainers.tasks.task import Batch


class _Reached(Exception):
    """Raised to stop a forward pass once the last frozen layer has run."""


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) else output


class OutputCache:
    """Stores the frozen layers' output for each example, and serves it in place of running them.

    The last frozen layer answers with its stored output, and those before it with zeros of the
    right shape. That is exact only if nothing later reads the earlier ones, which is checked.
    """

    def __init__(
        self, model: Callable[[Tensor], Any], size: int, can_hold: Callable[[int], bool]
    ) -> None:
        self._model, self._size, self._can_hold = model, size, can_hold
        self._layers: Sequence[nn.Module] = ()
        self._samples: list[Any] = []
        """A sample output of each frozen layer, which gives the shape and type to imitate."""
        self._stored = torch.empty(0)
        self._refused = False

    @property
    def active(self) -> bool:
        return bool(self._layers)

    def extend(self, layers: Sequence[nn.Module], batches: Iterable[Batch]) -> None:
        """Cache the output of the frozen `layers`, unless that is inexact or too large.

        `batches` must hold every row of the data.
        """
        if self._refused or len(layers) == len(self._layers):
            return
        stored = None
        for batch in batches:
            if stored is None:
                if not (samples := self._survey(layers, batch)):
                    self._refused = True
                    return
                stored = _first(samples[-1]).new_empty(self._size, *_first(samples[-1]).shape[1:])
            stored[batch.rows] = self._output_of(layers[-1], batch)
        if stored is not None:
            self._layers, self._samples, self._stored = layers, samples, stored

    @contextmanager
    def serving(self, rows: Tensor) -> Iterator[None]:
        """Make forward passes over these rows use the cache in place of the frozen layers."""
        if not self._layers:
            yield
            return
        with _replaced(self._layers, self._samples, self._stored.index_select(0, rows)):
            yield

    def _survey(self, layers: Sequence[nn.Module], batch: Batch) -> list[Any]:
        """Return each layer's output for two examples, or [] if caching is inexact or too large."""
        samples: list[Any] = []
        hooks = [
            layer.register_forward_hook(lambda *call: samples.append(call[2])) for layer in layers
        ]
        with torch.enable_grad():  # to see that nothing before the last layer still learns
            expected = self._model(batch.inputs[:2])
        for hook in hooks:
            hook.remove()
        if len(samples) != len(layers) or not all(isinstance(_first(s), Tensor) for s in samples):
            return []
        last = _first(samples[-1])
        if last.requires_grad or len(last) != len(expected):
            return []
        with torch.no_grad(), _replaced(layers, samples, last.clone()):
            exact = torch.allclose(self._model(batch.inputs[:2]), expected, rtol=1e-3, atol=1e-5)
        return samples if exact and self._can_hold(self._size * last[0].nbytes) else []

    @torch.no_grad()
    def _output_of(self, layer: nn.Module, batch: Batch) -> Tensor:
        outputs: list[Tensor] = []

        def stop(module: nn.Module, inputs: Any, output: Any) -> None:
            outputs.append(_first(output))
            raise _Reached

        with layer.register_forward_hook(stop), self.serving(batch.rows), suppress(_Reached):
            self._model(batch.inputs)
        return outputs[0]


@contextmanager
def _replaced(layers: Sequence[nn.Module], samples: Sequence[Any], last: Tensor) -> Iterator[None]:
    def answer(number: int, /, *_: Any, **__: Any) -> Any:
        sample, output = samples[number], last
        if number < len(layers) - 1:
            output = _first(sample).new_zeros(()).expand(len(last), *_first(sample).shape[1:])
        return (output, *sample[1:]) if isinstance(sample, tuple) else output

    fused = [vars(layer).get("forward") for layer in layers]
    for number, layer in enumerate(layers):
        vars(layer)["forward"] = partial(answer, number)
    try:
        yield
    finally:
        for layer, forward in zip(layers, fused, strict=True):
            del vars(layer)["forward"]
            if forward is not None:
                vars(layer)["forward"] = forward
