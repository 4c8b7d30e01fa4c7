"""Calling a user's model on their example: a tensor, a tuple of arguments or a dict of keywords."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    return [t for v in value for t in tensors_in(v)] if isinstance(value, list | tuple) else []


def mapped(change: Callable[[Tensor], Any], value: Any) -> Any:
    """The value, with each of its tensors changed."""
    if isinstance(value, Mapping):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(mapped(change, item) for item in value)
    return change(value) if isinstance(value, Tensor) else value


def arguments(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, Mapping):
        return (), dict(example)
    return tuple(example) if isinstance(example, list | tuple) else (example,), {}


def beside(model: nn.Module, example: Any) -> Any:
    """A copy of the example on the model's device."""
    device = next((parameter.device for parameter in model.parameters()), None)
    return mapped(lambda tensor: tensor.detach().to(device, copy=True), example)


def call(model: nn.Module, example: Any) -> Any:
    """The model's output in evaluation mode. It leaves the model as it was."""
    positional, named = arguments(example)
    # Under any function mode, torch's transformer layers avoid their fused kernel, which is opaque.
    with _evaluating(model), torch.no_grad(), BaseTorchFunctionMode():
        return model(*positional, **named)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    for module in modes:
        module.training = False
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
