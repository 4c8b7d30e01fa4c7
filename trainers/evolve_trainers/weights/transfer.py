"""Start any module from the weights of another, keeping as much of its function as possible."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evolve.core.trial import DIFFERENCE
from evolve_trainers.weights.alignment import NEW, Entries, pair_tensors
from evolve_trainers.weights.files import on_host
from evolve_trainers.weights.importance import ranked
from evolve_trainers.weights.layout import Groups, Layout, by_shapes, tensors_of
from evolve_trainers.weights.new_layers import start_new_layers

_SPREAD = 0.05
"""The relative size of new channels under a layer norm. They must differ to learn anything."""


class Inherited(NamedTuple):
    """Reports how much of a child's weights came from its donor, and how they were matched."""

    share: float
    """The share of the child's parameters that came from the donor."""
    untraced: str | None
    """The reason why tensors were matched only by name and shape, or None if they were traced."""
    unknown_operators: Sequence[str] = ()
    """The operators that the tracer has no rule for, whose weights gave their leading slices."""
    difference: float | None = None
    """How far the child's outputs are from the donor's, if that has been measured."""

    def facts(self) -> dict[str, Any]:
        """Describe the transfer for the trial's details."""
        facts = {
            "transfer": "traced" if self.untraced is None else "names",
            "untraced": self.untraced,
            "unknown_operators": ", ".join(self.unknown_operators) or None,
            DIFFERENCE: self.difference,
        }
        return {name: value for name, value in facts.items() if value is not None}


@dataclass(frozen=True)
class _Placement:
    """Where in a donor's tensor each entry of a child's comes from."""

    index: list[Tensor]
    """For each axis, the donor's index of each entry, or NEW.

    For a grouped convolution, that of axis 1 has a row for each entry of axis 0.
    """
    connected: Tensor | None = None
    """For a grouped convolution, which pairs of channels the donor had in one group."""

    def old(self, dim: int) -> Tensor:
        """Mark the entries of an axis that the donor has, in a shape that fits the tensor."""
        return self._along(dim, self.index[dim] != NEW)

    def _along(self, dim: int, values: Tensor) -> Tensor:
        before, after = dim + 1 - values.dim(), len(self.index) - dim - 1
        return values.view(*[1] * before, *values.shape, *[1] * after)

    def take(self, donor: Tensor) -> Tensor:
        """Return the donor's entries in the child's shape. New ones hold arbitrary values."""
        for dim, index in enumerate(index.clamp(min=0) for index in self.index):
            if index.dim() == 1:
                donor = donor.index_select(dim, index)
            else:
                donor = donor.take_along_dim(self._along(dim, index), dim)
        return donor if self.connected is None else donor * self._along(1, self.connected)

    def count(self) -> int:
        """Count the entries that come from the donor."""
        counts = [int((index != NEW).sum()) for index in self.index]
        if self.connected is not None:
            counts[:2] = [int(self.connected.sum())]
        return math.prod(counts)


@torch.no_grad()
def transfer(
    model: nn.Module, layout: Layout, weights: Mapping[str, Tensor], donor: Layout, example: Any
) -> Inherited:
    """Change a freshly built model in place to start from `weights`, which `donor` describes."""
    tensors = tensors_of(model)
    why = layout.untraced or donor.untraced
    shapes = {name: tuple(axis.size for axis in axes) for name, axes in donor.axes.items()}
    if any(name not in weights or weights[name].shape != shape for name, shape in shapes.items()):
        why = why or "the donor's tensors changed after it was traced"
    if why:
        layout, donor = by_shapes(tensors, why), by_shapes(dict(weights), why)
    pairs = {
        n: source for n, source in pair_tensors(layout, donor).items() if weights[source].numel()
    }
    placements = _placements(layout, donor, weights, pairs)
    directions = {name: on_host(tensors[name]) for name in layout.weight_norms}
    taken: dict[int, int] = {}
    for name, placement in placements.items():
        if id(tensor := tensors[name]) not in taken:  # tied weights have several names
            source = weights[pairs[name]].to(tensor.dtype)
            filled = _filled(tensor, source, _with_copies(placement, name, layout), name, layout)
            _keep_scale(filled, placement.index, name, layout, donor.head_sizes.get(pairs[name]))
            tensor.copy_(filled)
            taken[id(tensor)] = placement.count()
    for name, (length, dim) in layout.weight_norms.items():
        if name in placements and length in placements:
            before = torch.norm_except_dim(weights[pairs[name]].float(), 2, dim)
            own = tensors[name], tensors[length]
            _keep_normed_weight(*own, dim, placements[length], before, directions[name])
    parameters = [p for p in model.parameters() if not nn.parameter.is_lazy(p)]
    share = sum(taken.get(id(p), 0) for p in parameters) / max(sum(map(torch.numel, parameters)), 1)
    if share and not why:
        new = {name for name, tensor in tensors.items() if id(tensor) not in taken}
        start_new_layers(model, layout, new, example)
    return Inherited(share, why, layout.unknown_operators)


def _placements(
    layout: Layout, donor: Layout, weights: Mapping[str, Tensor], pairs: Mapping[str, str]
) -> dict[str, _Placement]:
    def place(entries: Entries, name: str, source: str) -> _Placement:
        index = list(map(entries, layout.axes[name], donor.axes[source]))
        if name not in layout.groups and source not in donor.groups:
            return _Placement(index)
        ours, theirs = (
            side.groups.get(key) or Groups(count=1, channels=side.axes[key][1])
            for side, key in ((layout, name), (donor, source))
        )
        # Axis 1 counts within a group, so it is followed among all the groups' channels.
        (rows, width), first = weights[source].shape[:2], index[0][:, None]
        channels = entries(ours.channels, theirs.channels).view(ours.count, -1)
        channels = channels.repeat_interleave(len(first) // ours.count, 0)
        connected = (first != NEW) & (first // (rows // theirs.count) == channels // width)
        index[1] = (channels % width).where(channels != NEW, NEW)
        return _Placement(index, connected)

    def place_all(entries: Entries) -> dict[str, _Placement]:
        return {name: place(entries, name, source) for name, source in pairs.items()}

    placements = place_all(unranked := Entries(pairs, {}))
    orders = ranked(donor, weights, unranked.narrowed)
    return place_all(Entries(pairs, orders)) if orders else placements


def _with_copies(placement: _Placement, name: str, layout: Layout) -> _Placement:
    """Make new channels under a group norm repeat their group's old ones, to keep its moments."""
    index = list(placement.index)
    for dim, axis in enumerate(index) if placement.connected is None else ():
        groups = layout.group_normalised.get((name, dim))
        if groups and dim not in layout.reading[name] and NEW in axis:
            index[dim] = axis.clone()
            for group in index[dim].view(groups, -1):
                if len(old := group[group != NEW]):
                    group[group == NEW] = old.repeat(len(group))[: len(group) - len(old)]
    return replace(placement, index=index)


def _filled(own: Tensor, donor: Tensor, placement: _Placement, name: str, layout: Layout) -> Tensor:
    """Fill a child's tensor from the donor's. New outputs stay fresh, and new inputs get zeros."""
    copied, reading = placement.take(donor), layout.reading[name]
    grown = {dim: old for dim in range(own.dim()) if not (old := placement.old(dim)).all()}
    for dim in grown.keys() & reading:
        copied = copied * grown[dim]
    for dim in sorted(grown.keys() - reading):
        start, index = on_host(own), placement.index[dim]
        normalised = dim in layout.normalised.get(name, ()) and own.is_floating_point()
        if normalised and index.dim() == 1 and grown[dim].any():
            # A channel that equals the mean of the others leaves that mean as it was.
            kept = copied.index_select(dim, (index != NEW).nonzero().flatten())
            scale = _SPREAD * kept.norm() / start.norm().clamp(min=1e-12)
            start = kept.mean(dim, keepdim=True) + scale * start
        copied = copied.where(grown[dim], start)
    return copied


def _keep_scale(
    tensor: Tensor, index: Sequence[Tensor], name: str, layout: Layout, head_size: int | None
) -> None:
    """Rescale a widened tensor, so that layer norms and attention logits keep their scale."""
    if name in layout.layer_scales:
        tensor *= math.sqrt(math.prod(float((axis != NEW).float().mean()) for axis in index))
    for keys in {keys.entries[0]: keys for keys in layout.keys if keys.tensor == name}.values():
        entries = torch.tensor(keys.entries)
        old = index[keys.axis][entries] != NEW
        if head_size and keys.head_size > head_size and not old.all():
            rows = tensor.movedim(keys.axis, 0)
            rows[entries[old]] *= math.sqrt(keys.head_size / head_size)
            rows[entries[~old]] = 0


def _keep_normed_weight(
    direction: Tensor, length: Tensor, dim: int, placed: _Placement, before: Tensor, fresh: Tensor
) -> None:
    """Rescale a weight norm's lengths, where gained or lost entries changed its direction's norm.

    `placed` says where the lengths came from. `before` holds the norms of the donor's direction.
    """
    after = torch.norm_except_dim(on_host(direction).float(), 2, dim)
    factor = after / placed.take(before)
    for axis in range(length.dim()):
        factor = factor.where(placed.old(axis), 1)
    length.mul_(factor.where(after > 0, 0).to(length))
    direction.copy_(on_host(direction).where(after > 0, fresh))  # zeros have no direction
