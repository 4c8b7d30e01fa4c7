"""Which of a donor's tensors, and which of their entries, correspond to a child's."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from evolve_trainers.weights.layout import Channels, Layout

NEW = -1
"""In place of the donor's index, for an entry that it does not have."""


def pair_tensors(child: Layout, donor: Layout) -> dict[str, str]:
    """The donor's name for each of the child's tensors that it has."""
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
    """The best pairing that keeps both orders. Names alone mislead where layers are numbered."""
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
    """What two layers may have in common, each with how much it counts."""
    layer = layout.layers[path]
    sizes = [axis.size for axis in layout.axes[next(iter(layer.tensors.values()))][:2]]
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
    """Maps a child's axis to a donor's. Coupled axes of the donor's are read in one order."""

    def __init__(self, pairs: Mapping[str, str], orders: Mapping[int, Tensor]) -> None:
        self._pairs, self._orders = pairs, orders
        self.narrowed: set[int] = set()
        """The donor's groups of which the child has been found to have fewer entries."""

    def __call__(self, child: Channels, donor: Channels) -> Tensor:
        """For each of the child's entries, the donor's index, or NEW."""
        kinds = {child.kind, donor.kind}
        if "kernel" in kinds:
            index = torch.arange(child.size) + int((donor.size - child.size) / 2)
            return index.where((index >= 0) & (index < donor.size), NEW)
        if "concat" in kinds and (index := self._pieces(child, donor)).max() != NEW:
            return index
        if "product" in kinds and "concat" not in kinds:
            return self._factors(child.parts or [child], donor.parts or [donor])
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

    def _factors(self, ours: list[Channels], theirs: list[Channels]) -> Tensor:
        ours, theirs = _padded(ours, theirs), _padded(theirs, ours)
        changes = [a.size - b.size for a, b in zip(ours, theirs, strict=True)]
        if min(changes) >= 0 or max(changes) <= 0:
            return _combined([self(a, b) for a, b in zip(ours, theirs, strict=True)], theirs)
        # More heads that are smaller: no function can be kept, so as many weights as possible are.
        same = next(place for place, change in enumerate(changes) if change)
        rest = Channels(size=math.prod(f.size for f in theirs[same:]))
        index = _combined([self._in_order(factor) for factor in theirs[same:]], theirs[same:])
        index = _leading(index, math.prod(factor.size for factor in ours[same:]))
        return _combined([*map(self._in_order, theirs[:same]), index], [*theirs[:same], rest])


def _padded(factors: list[Channels], other: list[Channels]) -> list[Channels]:
    """With factors of 1, such as a single head, put back where they fit the other's best."""

    def spread(places: Sequence[int]) -> list[Channels]:
        at = dict(zip(places, factors, strict=True))
        return [at.get(place, Channels(size=1)) for place in range(len(other))]

    def misfit(padded: list[Channels]) -> float:
        ratios = (a.size / b.size for a, b in zip(padded, other, strict=True))
        return round(sum(abs(math.log(ratio)) for ratio in ratios), 6)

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
