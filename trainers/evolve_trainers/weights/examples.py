"""Run a user's model on their example, which may be any nest of containers around tensors."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import BaseTorchFunctionMode


class Arguments(NamedTuple):
    """An example as the positional and keyword arguments of a model's `forward`."""

    positional: tuple[Any, ...]
    named: dict[str, Any]


def tensors_in(value: Any) -> list[Tensor]:
    """List the tensors in a nest of tuples, lists, mappings and dataclasses."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    if isinstance(value, Mapping):
        return tensors_in(list(value.values()))
    return tensors_in(_fields(value)) if _is_dataclass(value) else []


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """Copy a nest with `change` applied to each tensor. The containers keep their types."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        items = [map_tensors(change, item) for item in value]
        if isinstance(value, PackedSequence):
            items[1] = items[1].cpu()  # torch requires its batch sizes on the CPU
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, dict | UserDict) else {}
        for key, item in value.items():
            changed[key] = map_tensors(change, item)
        return changed
    if _is_dataclass(value):
        value = copy.copy(value)
        for name, item in _fields(value).items():  # this works on frozen dataclasses too
            object.__setattr__(value, name, map_tensors(change, item))
    return value


def as_arguments(model: nn.Module, example: Any) -> Arguments:
    """Work out how to pass the example to the model.

    A tuple or list is spread into positional arguments, and a mapping or dataclass into keywords,
    if the model runs that way. Otherwise the example is the model's only argument.
    """
    if isinstance(example, Arguments):
        return example
    whole = Arguments((example,), {})
    if isinstance(example, list | tuple) and not isinstance(example, PackedSequence):
        spread = Arguments(tuple(example), {})
    elif isinstance(example, Mapping) or _is_dataclass(example):
        spread = Arguments((), dict(example) if isinstance(example, Mapping) else _fields(example))
    else:
        return whole
    accepted = [each for each in (spread, whole) if _accepts(model, each)]
    for each in accepted if len(accepted) > 1 else ():
        with suppress(Exception):  # the user's code may raise anything
            run(model, each)
            return each
    return accepted[0] if accepted else spread


def on_device_of(model: nn.Module, arguments: Arguments) -> Arguments:
    """Copy the arguments to the model's device, so that the model may change them in place."""
    device = next((parameter.device for parameter in model.parameters()), None)
    copied: Arguments = map_tensors(lambda tensor: tensor.detach().to(device, copy=True), arguments)
    return copied


def run(model: nn.Module, arguments: Arguments, training: bool = False) -> Any:
    """Return the model's output on a copy of the arguments, and leave its mode as it was."""
    positional, named = on_device_of(model, arguments)
    # Under any function mode, torch's transformer layers avoid their fused kernel, which is opaque.
    with _mode(model, training), torch.no_grad(), BaseTorchFunctionMode():
        return model(*positional, **named)


def initialise_lazy_layers(model: nn.Module, arguments: Arguments) -> None:
    """Give lazy layers their shapes, including those that only run in training."""
    for training in (False, True):
        if any(map(is_lazy, [*model.parameters(), *model.buffers()])):
            with suppress(Exception), buffers_restored(model):  # training may need labels, say
                run(model, arguments, training)


@contextmanager
def buffers_restored(model: nn.Module) -> Iterator[None]:
    """Undo what a pass in training mode does to the model's buffers."""
    saved = {name: b.clone() for name, b in model.named_buffers() if not is_lazy(b)}
    try:
        yield
    finally:
        for name, buffer in model.named_buffers():
            if name in saved and saved[name].shape == buffer.shape:
                buffer.detach().copy_(saved[name])


@contextmanager
def _mode(model: nn.Module, training: bool) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    for module in modes:  # a batch norm in training would refuse a batch of one
        module.training = training and not getattr(module, "track_running_stats", False)
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _accepts(model: nn.Module, arguments: Arguments) -> bool:
    try:
        inspect.signature(model.forward).bind(*arguments.positional, **arguments.named)
    except TypeError:
        return False
    except ValueError:  # a TorchScript method has no signature
        pass
    return True


def _is_dataclass(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
