"""Rank a donor's channels by importance, so that a narrower child keeps the best."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import torch
from torch import Tensor

from evolve_trainers.weights.layout import Channels, Layout


def ranked(
    layout: Layout, tensors: Mapping[str, Tensor], groups: Collection[int]
) -> dict[int, Tensor]:
    """Sort each group's channels by the size of the weights that write and read them."""
    sums: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, axes in layout.axes.items() if groups else ():
        for dim, axis in enumerate(axes) if len(axes) > 1 or name in layout.scales else ():
            squares = tensors[name].float().square().movedim(dim, 0).reshape(axis.size, -1).sum(1)
            role = "reads" if dim in layout.reading[name] else "writes"
            role = "scales" if name in layout.scales else role
            for group, part in _by_group(axis, squares):
                if group in groups:
                    sums[group][role] = sums[group].get(role, 0) + part
    # After a norm, the size of the weights before it says nothing.
    return {
        group: torch.as_tensor(of.get("scales", of.get("writes", 1)) * of.get("reads", 1)).argsort(
            descending=True, stable=True
        )
        for group, of in sums.items()
    }


def _by_group(axis: Channels, squares: Tensor) -> Iterator[tuple[int, Tensor]]:
    sizes = [part.size for part in axis.parts]
    if axis.group is not None:
        yield axis.group, squares
    for place, part in enumerate(axis.parts):
        if axis.kind == "concat":
            yield from _by_group(part, squares.split(sizes)[place])
        else:
            own = squares.view(sizes).movedim(place, 0).reshape(part.size, -1)
            yield from _by_group(part, own.sum(1))
