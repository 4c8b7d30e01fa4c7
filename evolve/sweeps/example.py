"""Describe a model's example input by its shapes and types, and work out how to pass it."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from evolve.errors import UsageError

_PACKED = "PackedSequence"


class Arguments(NamedTuple):
    """An example as the positional and keyword arguments of a model's `forward`."""

    positional: tuple[Any, ...]
    named: dict[str, Any]


def ways_to_pass(example: Any, forward: Callable[..., Any]) -> list[Arguments]:
    """List the ways in which `forward` might take the example, the likeliest first.

    A tuple or list may be spread into positional arguments, and a mapping or dataclass into
    keywords. Any example may also be the only argument.
    """
    whole = Arguments((example,), {})
    if isinstance(example, list | tuple) and type(example).__name__ != _PACKED:
        spread = Arguments(tuple(example), {})
    elif isinstance(example, Mapping):
        spread = Arguments((), dict(example))
    elif fields := dataclass_fields(example):
        spread = Arguments((), fields)
    else:
        return [whole]
    return [each for each in (spread, whole) if _accepts(forward, each)] or [spread]


def dataclass_fields(value: Any) -> dict[str, Any]:
    """Return a dataclass's values by name, and nothing for any other object."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(type(value)) else ()
    return {field.name: getattr(value, field.name, None) for field in fields}


def describe(example: Any) -> str:
    """Return JSON that gives the example's containers, and its tensors' types and shapes."""
    tensors = []

    def outline(value: Any) -> Any:
        kind = type(value)
        if str(getattr(value, "dtype", "")).startswith("torch."):
            tensors.append(value)
            return ["tensor", str(value.dtype).removeprefix("torch."), list(value.shape)]
        if kind.__name__ == _PACKED:
            return ["packed", outline(value.data), value.batch_sizes.tolist()]
        if isinstance(value, Mapping):
            return {key: outline(item) for key, item in value.items()}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return ["namedtuple", kind.__module__, kind.__name__, outline(value._asdict())]
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", list(map(outline, value))]
        if fields := dataclass_fields(value):
            return ["dataclass", kind.__module__, kind.__name__, outline(fields)]
        if isinstance(value, bool | int | float | str | None):
            return value
        raise _unfit(f"holds a {kind.__name__}")

    # An outermost list and tuple both mean a sequence of inputs, which `restore` makes a list.
    text = json.dumps(outline(tuple(example) if type(example) is list else example))
    if not tensors:
        raise _unfit("holds no tensor")
    return text


def restore(described: str, tensor: Callable[[str, list[int]], Any]) -> Any:
    """Rebuild an example from `describe`'s text. `tensor` makes one from a type and a shape."""

    def rebuilt(value: Any) -> Any:
        match value:
            case ["tensor", dtype, shape]:
                return tensor(dtype, shape)
            case ["packed", outline, sizes]:
                data, torch = rebuilt(outline), sys.modules["torch"]
                return torch.nn.utils.rnn.PackedSequence(data, torch.tensor(sizes, device="cpu"))
            case ["tuple" | "list" as kind, items]:
                return (tuple if kind == "tuple" else list)(map(rebuilt, items))
            case [kind, module, name, fields]:
                return _record(kind, module, name, rebuilt(fields))
            case dict():
                return {key: rebuilt(item) for key, item in value.items()}
        return value

    example = rebuilt(json.loads(described))
    return list(example) if type(example) is tuple else example


def _record(kind: str, module: str, name: str, fields: dict[str, Any]) -> Any:
    """Make a named tuple or dataclass of the user's class if it is loaded, or of a stand-in."""
    own: Any = getattr(sys.modules.get(module), name, None)
    if kind == "namedtuple":
        return (own if hasattr(own, "_make") else collections.namedtuple(name, fields))(**fields)
    own = own if dataclasses.is_dataclass(own) else dataclasses.make_dataclass(name, fields)
    record = object.__new__(own)
    for field, value in fields.items():
        object.__setattr__(record, field, value)
    return record


def _accepts(forward: Callable[..., Any], arguments: Arguments) -> bool:
    try:
        inspect.signature(forward).bind(*arguments.positional, **arguments.named)
    except TypeError:
        return False
    except ValueError:  # a TorchScript method has no signature
        pass
    return True


def _unfit(fault: str) -> UsageError:
    return UsageError(
        f"The example {fault}. Give one batch of the model's inputs: a torch tensor, or tuples, "
        "lists, mappings and dataclasses that hold tensors."
    )
