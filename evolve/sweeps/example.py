"""A sweep's example input, of which the record keeps only shapes and types."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from evolve.errors import UsageError


def describe(example: Any) -> str:
    """As JSON."""
    tensors = []

    def outline(value: Any) -> Any:
        if str(getattr(value, "dtype", "")).startswith("torch."):
            tensors.append(value)
            return ["tensor", str(value.dtype).removeprefix("torch."), list(value.shape)]
        if isinstance(value, Mapping):
            return {key: outline(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return ["tuple", list(map(outline, value))]
        if isinstance(value, bool | int | float | str | None):
            return value
        raise _unfit(f"holds a {type(value).__name__}")

    text = json.dumps(outline(example))
    if not tensors:
        raise _unfit("holds no tensor")
    return text


def arguments(
    described: str, tensor: Callable[[str, list[int]], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What to call a model with. `tensor` makes one from its type's name and its shape."""

    def restore(value: Any) -> Any:
        match value:
            case ["tensor", dtype, shape]:
                return tensor(dtype, shape)
            case ["tuple", items]:
                return tuple(map(restore, items))
            case dict():
                return {key: restore(item) for key, item in value.items()}
        return value

    example = restore(json.loads(described))
    if isinstance(example, dict):
        return (), example
    return example if isinstance(example, tuple) else (example,), {}


def _unfit(fault: str) -> UsageError:
    return UsageError(
        f"The example {fault}. Give one batch of the model's inputs: a torch tensor, a tuple of "
        "arguments or a dict of keywords."
    )
