"""Find which of a donor's tensors, and which of their entries, correspond to a child's."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from evolve_trainers.weights.layout import Channels, Layout

NEW = -1
"""The index that marks a child's entry for which the donor has no counterpart."""


def pair_tensors(child: Layout, donor: Layout) -> dict[str, str]:
    """Map the name of each of the child's tensors to the donor's name for it, if it has one."""
    pairs = {name: name for name in child.axes}
    if not child.untraced:
        pairs = {
            name: donor.layers[theirs].tensors.get(key, "")
            for ours, theirs in _pair_layers(child, donor).items()
            for key, name in child.layers[ours].tensors.items()
        }
    return {
        ours: theirs
        for ours, theirs in pairs.items()
        if theirs in donor.axes and len(donor.axes[theirs]) == len(child.axes[ours])
    }


def _pair_layers(child: Layout, donor: Layout) -> dict[str, str]:
    """Pair similar layers, in order. Names alone would mislead where layers are numbered."""
    ours, theirs = list(child.layers), list(donor.layers)
    mine, other = ([_traits(side, path) for path in side.layers] for side in (child, donor))
    best = [[0.0] * (len(theirs) + 1) for _ in range(len(ours) + 1)]
    for i, j in itertools.product(reversed(range(len(ours))), reversed(range(len(theirs)))):
        best[i][j] = max(best[i + 1][j], best[i][j + 1])
        if child.layers[ours[i]].kind == donor.layers[theirs[j]].kind:
            likeness = sum(w for (w, a), (_, b) in zip(mine[i], other[j], strict=True) if a == b)
            best[i][j] = max(best[i][j], best[i + 1][j + 1] + likeness)
    pairs, i, j = {}, 0, 0
    while i < len(ours) and j < len(theirs):
        if best[i][j] == best[i + 1][j]:
            i += 1
        elif best[i][j] == best[i][j + 1]:
            j += 1
        else:
            pairs[ours[i]] = theirs[j]
            i, j = i + 1, j + 1
    return pairs


def _traits(layout: Layout, path: str) -> list[tuple[int, object]]:
    """List a layer's traits, such as its path and sizes, each with its weight in a match."""
    layer = layout.layers[path]
    axes = [layout.axes[name] for name in layer.tensors.values()]
    weight = max(axes, key=lambda each: math.prod(axis.size for axis in each))
    sizes = [axis.size for axis in weight[:2]]
    only_numbered = re.fullmatch(r"\D*\d+", path) is not None
    return [
        (1, None),
        (20, (layer.first, layer.last)),
        (12, layer.resolution),
        (10, re.sub(r"(?<![^.])\d+", "", path)),
        (2 if only_numbered else 9, path),
        (4, sizes),
        (4, len(set(sizes))),
    ]


class Entries:
    """Maps the entries along a child tensor's axis to those along the donor tensor's axis.

    `orders` gives the order in which each group of the donor's coupled axes is read.
    """

    def __init__(self, pairs: Mapping[str, str], orders: Mapping[int, Tensor]) -> None:
        self._pairs, self._orders = pairs, orders
        self.narrowed: set[int] = set()
        """The donor's channel groups in which the child has turned out to have fewer channels."""

    def __call__(self, child: Channels, donor: Channels) -> Tensor:
        """Return the donor's index for each of the child's entries, or NEW."""
        kinds = {child.kind, donor.kind}
        if "kernel" in kinds:
            return _taps(child, donor)
        if (heads := self._shared_heads(_factors_of(child), _factors_of(donor))) is not None:
            return heads
        last = {_factors_of(side)[-1].kind for side in (child, donor)}
        if "product" in kinds and last == {"concat"}:  # one head or more, each split in halves
            return self._factors(_factors_of(child), _factors_of(donor))
        if "concat" in kinds and (index := self._pieces(child, donor)).max() != NEW:
            return index
        if "product" in kinds and "concat" not in kinds:
            return self._factors(_factors_of(child), _factors_of(donor))
        if donor.group is not None and child.size < donor.size:
            self.narrowed.add(donor.group)
        return _leading(self._in_order(donor), child.size)

    def _in_order(self, donor: Channels) -> Tensor:
        if donor.kind == "product":
            return _combined([self._in_order(part) for part in donor.parts], donor.parts)
        if donor.kind == "concat":
            starts = itertools.accumulate((part.size for part in donor.parts), initial=0)
            return torch.cat([self._in_order(p) + next(starts) for p in donor.parts])
        order = None if donor.group is None else self._orders.get(donor.group)
        return torch.arange(donor.size) if order is None else order

    def _pieces(self, child: Channels, donor: Channels) -> Tensor:
        ours, theirs = (side.parts if side.kind == "concat" else [side] for side in (child, donor))
        starts = list(itertools.accumulate((part.size for part in theirs), initial=0))
        free, found = dict(enumerate(theirs)), dict[int, int]()
        for place, piece in enumerate(ours):
            writers = {self._pairs.get(name) for name in piece.writers}
            for other, candidate in free.items():
                if writers.intersection(candidate.writers) or not (writers or candidate.writers):
                    found[place] = other
                    del free[other]
                    break
        if len(ours) == len(theirs):  # a branch that has gained a last layer has another writer
            found |= {place: place for place in free if place not in found}
        indices = [torch.full([piece.size], NEW) for piece in ours]
        for place, other in found.items():
            index = self(ours[place], theirs[other])
            indices[place] = (index + starts[other]).where(index != NEW, NEW)
        return torch.cat(indices)

    def _shared_heads(self, ours: list[Channels], theirs: list[Channels]) -> Tensor | None:
        """Map a child's grouped-query attention heads to the donor's. Other axes give None.

        Each query head keeps its keys. Where fewer queries share a key head, that head is copied.
        """
        marked = ours if any(factor.shared_heads for factor in ours) else theirs
        place = next((place for place, f in enumerate(marked) if f.shared_heads), None)
        if place is None or len(ours) == len(theirs) == 1:
            return None
        # The factors are `lead` others, then the heads, and then `tail` within a head.
        of_queries = any(factor.counts == "queries" for factor in marked[:place])
        lead, tail = place - of_queries, len(marked) - place
        end, (keys, _) = lead, marked[place].shared_heads or (1, 1)
        while lead and math.prod(factor.size for factor in marked[lead:end]) < keys:
            lead -= 1
        if min(len(ours), len(theirs)) < lead + tail:
            return None
        counts = [math.prod(f.size for f in side[lead:-tail]) for side in (ours, theirs)]
        keys, each = ours[-tail].shared_heads or (counts[0], 1)
        old_keys, old_each = theirs[-tail].shared_heads or (counts[1], 1)
        expected = [keys * each, old_keys * old_each] if of_queries else [keys, old_keys]
        if counts != expected or keys < old_keys or keys * each < old_keys * old_each:
            return None
        copies = math.ceil(old_each / each)
        index = _leading(torch.arange(old_keys).repeat_interleave(copies), keys)
        if of_queries:
            member = (torch.arange(keys) % copies * each)[:, None] + torch.arange(each)
            known = (index[:, None] != NEW) & (member < old_each)
            index = (index[:, None] * old_each + member).where(known, NEW).flatten()
        indices = [*map(self, ours[:lead], theirs), index, *map(self, ours[-tail:], theirs[-tail:])]
        return _combined(indices, [*theirs[:lead], Channels(size=counts[1]), *theirs[-tail:]])

    def _factors(self, ours: list[Channels], theirs: list[Channels]) -> Tensor:
        ours, theirs = _padded(ours, theirs), _padded(theirs, ours)
        changes = [a.size - b.size for a, b in zip(ours, theirs, strict=True)]
        if min(changes) >= 0 or max(changes) <= 0:
            return _combined([self(a, b) for a, b in zip(ours, theirs, strict=True)], theirs)
        # Some factors have grown and others shrunk, so the entries are kept in their flat order.
        same = next(place for place, change in enumerate(changes) if change)
        rest = Channels(size=math.prod(f.size for f in theirs[same:]))
        index = _combined([self._in_order(factor) for factor in theirs[same:]], theirs[same:])
        size, groups = math.prod(factor.size for factor in ours[same:]), ours[same].size
        merged = math.ceil(theirs[same].size / groups) * rest.size // theirs[same].size
        if changes[same] < 0 and merged <= size // groups:  # fewer groups take whole old ones
            index = torch.cat([_leading(part, size // groups) for part in index.split(merged)])
        index = _leading(index, size)
        return _combined([*map(self._in_order, theirs[:same]), index], [*theirs[:same], rest])


def _taps(child: Channels, donor: Channels) -> Tensor:
    """Map each tap of a kernel to the donor's tap that read the same position."""
    taps = torch.arange(child.size)
    if child.origin is None or donor.origin is None:
        index = taps + int((donor.size - child.size) / 2)
    else:
        position = taps * child.dilation - child.origin + donor.origin
        index = (position // donor.dilation).where(position % donor.dilation == 0, NEW)
        if ((index >= 0) & (index < donor.size)).sum() < min(child.size, donor.size):
            # Another dilation reads other positions, so the weights are kept and not the function.
            start = donor.origin // donor.dilation - child.origin // child.dilation
            slack = donor.size - child.size
            index = taps + min(max(start, min(slack, 0)), max(slack, 0))
    return index.where((index >= 0) & (index < donor.size), NEW)


def _factors_of(axis: Channels) -> list[Channels]:
    return axis.parts if axis.kind == "product" else [axis]


def _padded(factors: list[Channels], other: list[Channels]) -> list[Channels]:
    """Insert factors of size 1, such as a single head, so that `factors` lines up with `other`."""

    def spread(places: Sequence[int]) -> list[Channels]:
        at = dict(zip(places, factors, strict=True))
        return [at.get(place, Channels(size=1)) for place in range(len(other))]

    def misfit(padded: list[Channels]) -> tuple[int, float]:
        both = list(zip(padded, other, strict=True))
        unlike = sum(a.size > 1 and a.counts != b.counts for a, b in both)
        return unlike, round(sum(abs(math.log(a.size / b.size)) for a, b in both), 6)

    if len(factors) >= len(other):
        return factors
    choices = itertools.combinations(range(len(other)), len(factors))
    return min(map(spread, sorted(choices, key=lambda places: -places[-1])), key=misfit)


def _combined(indices: Sequence[Tensor], factors: Sequence[Channels]) -> Tensor:
    total = torch.zeros(1, dtype=torch.long)
    for index, factor in zip(indices, factors, strict=True):
        known = (total[:, None] != NEW) & (index != NEW)
        total = (total[:, None] * factor.size + index).where(known, NEW).flatten()
    return total


def _leading(index: Tensor, size: int) -> Tensor:
    return torch.cat([index[:size], torch.full([max(size - len(index), 0)], NEW)])
