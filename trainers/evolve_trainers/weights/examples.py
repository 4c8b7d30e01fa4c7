"""Run a user's model on their example, which may be any nest of containers around tensors."""

from __future__ import annotations

import copy
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import BaseTorchFunctionMode

from evolve.sweeps.example import Arguments, dataclass_fields, ways_to_pass


def tensors_in(value: Any) -> list[Tensor]:
    """List the tensors in a nest of tuples, lists, mappings and dataclasses."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    if isinstance(value, Mapping):
        return tensors_in(list(value.values()))
    return tensors_in(fields) if (fields := dataclass_fields(value)) else []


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
    if fields := dataclass_fields(value):
        value = copy.copy(value)
        for name, item in fields.items():  # this works on frozen dataclasses too
            object.__setattr__(value, name, map_tensors(change, item))
    return value


def as_arguments(model: nn.Module, example: Any) -> Arguments:
    """Turn an example into the arguments of `forward`, trying both ways if two are possible."""
    if isinstance(example, Arguments):
        return example
    ways = ways_to_pass(example, model.forward)
    for way in ways if len(ways) > 1 else ():
        with suppress(Exception):  # the user's code may raise anything
            run(model, way)
            return way
    return ways[0]


def on_device_of(model: nn.Module, arguments: Arguments) -> Arguments:
    """Copy the arguments to the model's device, so that the model may change them in place."""
    device = next((parameter.device for parameter in model.parameters()), None)
    copied: Arguments = map_tensors(lambda tensor: tensor.detach().to(device, copy=True), arguments)
    return copied


def run(model: nn.Module, arguments: Arguments, training: bool = False) -> Any:
    """Return the model's output on a copy of the arguments, and leave its mode as it was."""
    positional, named = on_device_of(model, arguments)
    # Under any function mode, torch's transformer layers avoid their fused kernel, which is opaque.
    with in_mode(model, training), torch.no_grad(), BaseTorchFunctionMode():
        return model(*positional, **named)


def initialise_lazy_layers(model: nn.Module, arguments: Arguments) -> None:
    """Give lazy layers their shapes, including those that only run in training."""
    for training in (False, True):
        if any(map(is_lazy, [*model.parameters(), *model.buffers()])):
            with suppress(Exception), buffers_restored(model):  # training may need labels, say
                run(model, arguments, training)


def forked_generators(model: nn.Module) -> AbstractContextManager[None]:
    """Return a context that restores the random number generators that the model draws from."""
    return torch.random.fork_rng({p.device for p in model.parameters() if p.is_cuda})


@contextmanager
def buffers_restored(model: nn.Module) -> Iterator[None]:
    """Undo what a pass in training mode does to the model's buffers."""
    saved = {name: b.clone() for name, b in model.named_buffers() if not is_lazy(b)}
    try:
        yield
    finally:
        for name, buffer in model.named_buffers():
            if (
                name in saved
                and saved[name].shape == buffer.shape
                and not saved[name].equal(buffer)
            ):
                buffer.detach().copy_(saved[name])


@contextmanager
def in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """Put the model in training or evaluation mode, and then give each module its own back."""
    modes = {module: module.training for module in model.modules()}
    for module in modes:  # a batch norm in training would refuse a batch of one
        module.training = training and not getattr(module, "track_running_stats", False)
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
