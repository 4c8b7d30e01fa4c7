"""Reads examples that are tuples or mappings of tensors, and packs each into one row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evolve.errors import UsageError
from evolve.sweeps.example import describe
from evolve.sweeps.packing import shapes_in
from evolve_trainers.weights.examples import map_tensors, tensors_in

_TARGET_KEYS = ("labels", "label", "target", "targets", "y")


def as_pair(item: Any) -> tuple[Any, Any] | None:
    """Split a data set's item into its input and target, or return None if it has no such parts.

    The target is the last part of a tuple, or a mapping's entry with a name such as `label`.
    """
    if isinstance(item, Mapping):
        keys = [key for key in _TARGET_KEYS if key in item]
        inputs = {key: value for key, value in item.items() if key not in keys}
        return (inputs, item[keys[0]]) if len(keys) == 1 and inputs else None
    if not isinstance(item, tuple | list) or len(item) < 2:
        return None
    return item[0] if len(item) == 2 else tuple(item[:-1]), item[-1]


def as_tensors(value: Any) -> Any:
    """Convert an input or target to a tensor on the host, or to a tuple or mapping of such.

    Doubles become the floats that modules use. A plain list or tuple of numbers is one tensor.
    """
    if isinstance(value, Mapping) and value:
        return {str(key): as_tensors(value[key]) for key in value}
    if isinstance(value, tuple | list) and any(_is_part(part, value) for part in value):
        parts = [as_tensors(part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    tensor = value.detach().cpu() if isinstance(value, Tensor) else torch.tensor(value)
    return tensor.float() if tensor.dtype == torch.float64 else tensor


def _is_part(part: Any, whole: Sequence[Any]) -> bool:
    """Tell whether an element of `whole` is a separate input, and not a part of one tensor."""
    if isinstance(whole, tuple):
        return isinstance(part, Tensor | np.ndarray | Mapping)
    return isinstance(part, Mapping) or (isinstance(part, Tensor) and part.dim() > 0)


def stack(examples: Sequence[Any]) -> Any:
    """Stack examples that are alike into a batch of the same form."""
    columns = zip(*map(tensors_in, examples), strict=True)
    return map_tensors(lambda _: torch.stack(next(columns)).contiguous(), examples[0])


def first_of(batch: Any) -> Any:
    """Return a batch's first example."""
    return map_tensors(lambda tensor: tensor[0], batch)


def check_alike(what: str, example: Any, first: Any) -> None:
    """Raise UsageError unless two examples have the same parts, shapes and types."""
    if isinstance(example, Tensor) and isinstance(first, Tensor):
        alike = (example.shape, example.dtype) == (first.shape, first.dtype)
    else:
        alike = describe(example) == describe(first)
    if not alike:
        raise UsageError(
            f"{what}: {_shown(example)}, where the first example has {_shown(first)}. Pad, crop "
            "or convert them all alike."
        )


def _shown(example: Any) -> str:
    types = ", ".join(str(tensor.dtype) for tensor in tensors_in(example))
    return f"{shapes_in(describe(example))} of {types}"


def pack(batches: Sequence[Any]) -> tuple[list[Tensor], str]:
    """Pack each batch's tensors into one tensor, and return those with the text to unpack them.

    They get the narrowest type that holds all values exactly. Batches that are single tensors stay
    as they are, and their text is empty.
    """
    if isinstance(batches[0], Tensor):
        return list(batches), ""
    parts = tensors_in(batches)
    for dtype in (parts[0].dtype, torch.float32, torch.float64):
        if all(_holds(dtype, part) for part in parts):
            return [side_by_side(batch, dtype) for batch in batches], describe(first_of(batches[0]))
    raise UsageError(
        "The dataset's inputs mix types that no one type holds exactly, such as complex numbers or "
        "integers past 2^53 beside others. Use torch.view_as_real, or number the ids from 0."
    )


def side_by_side(batch: Any, dtype: torch.dtype) -> Tensor:
    """Flatten each of a batch's tensors, and join them into one row for each example."""
    return torch.cat([part.reshape(len(part), -1).to(dtype) for part in tensors_in(batch)], dim=1)


def _holds(dtype: torch.dtype, part: Tensor) -> bool:
    if part.dtype == dtype or part.is_complex():
        return part.dtype == dtype
    if dtype not in (torch.float32, torch.float64):
        return False
    return part.is_floating_point() or torch.equal(part.to(dtype).to(part.dtype), part)
