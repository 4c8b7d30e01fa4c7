"""Gives a model its several inputs, which the training loop holds side by side in one tensor.

The loop, its captured graphs and every parallel mode then move one tensor, whatever the task. A
`form` is what `example.describe` says of one example, without the batch axis. An empty form stands
for a single tensor, which is not packed.
"""

from __future__ import annotations

import math
import sys
from functools import partial
from typing import Any

from evolve.sweeps.example import Arguments, restore, ways_to_pass


def unpack(form: str, packed: Any) -> Any:
    """Turn a batch of packed rows back into the tuple or mapping of tensors that it stands for."""
    start = 0

    def next_tensor(dtype: str, shape: list[int]) -> Any:
        nonlocal start
        columns = packed.narrow(1, start, math.prod(shape))
        start += math.prod(shape)
        return columns.reshape(-1, *shape).to(getattr(sys.modules["torch"], dtype)).contiguous()

    return restore(form, next_tensor) if form else packed


def arguments_for(model: Any, form: str, packed: Any) -> Arguments:
    """Unpack a batch into the arguments that the model's `forward` takes."""
    return ways_to_pass(unpack(form, packed), model.forward)[0]


def take_packed_inputs(model: Any, form: str) -> None:
    """Make `model(packed)` call `forward` with the unpacked inputs. No weight is renamed."""
    if form:
        model.register_forward_pre_hook(partial(_unpacking_hook, form), with_kwargs=True)


def _unpacking_hook(form: str, model: Any, positional: tuple[Any, ...], _: Any) -> tuple[Any, Any]:
    arguments = arguments_for(model, form, positional[0])
    return arguments.positional, arguments.named


def made_up_batch(form: str, dtype: str, rows: int) -> Any:
    """Make packed inputs that most models can run on: ids and lengths of 1, and mixed masks."""
    torch, columns = sys.modules["torch"], []
    generator = torch.Generator().manual_seed(0)

    def add(kind: str, shape: list[int]) -> None:
        size = (rows, math.prod(shape))
        if kind == "bool":  # a mask that hides everything gives NaN, whichever way it is meant
            columns.append((torch.arange(size[1], device="cpu") % 2 == 0).expand(size))
        elif getattr(torch, kind).is_floating_point:
            columns.append(torch.randn(size, generator=generator, device="cpu"))
        else:
            columns.append(torch.ones(size, device="cpu"))

    restore(form, add)
    return torch.cat([column.to(getattr(torch, dtype)) for column in columns], dim=1)


def shapes_in(form: str) -> Any:
    """Return the form with each tensor's shape in its place, for messages."""
    return restore(form, lambda _, shape: shape)
