"""How a child's tensors correspond to its donor's, slice by slice, as plain data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Span(NamedTuple):
    """Along one axis, `length` entries at `source` in the donor go to `target` in the child."""

    target: int
    source: int
    length: int


@dataclass(frozen=True)
class Copy:
    """Fills part of one child tensor from the donor's tensor `source`."""

    source: str
    axes: tuple[tuple[Span, ...], ...]
    """The spans to copy along each axis. Every combination of them is copied."""

    @property
    def size(self) -> int:
        """The number of tensor elements that are copied."""
        return math.prod(sum(span.length for span in axis) for axis in self.axes)


class Ranking(NamedTuple):
    """A group of the donor's channels to sort by importance, because the child keeps only some."""

    rows: tuple[str, ...]
    """The names of the tensors that have these channels on axis 0, as outputs."""
    readers: tuple[str, ...]
    """The names of the weights that have these channels on axis 1, as inputs."""
    norms: tuple[str, ...]
    """The names of the batch norms whose outputs are summed to make these channels."""


@dataclass(frozen=True)
class Transfer:
    """The plan for starting a child from a donor.

    An output channel (an index of axis 0) that takes anything from the donor has the rest of its
    weights zeroed, so that new inputs and kernel taps do not disturb it. Whatever the plan does
    not touch keeps its fresh values.
    """

    copies: Mapping[str, Copy] = field(default_factory=dict)
    """What to copy into each of the child's tensors, by its name in the child's `state_dict`."""
    damped: frozenset[str] = frozenset()
    """The names of the last batch norm scales of new branches, which start at a small value."""
    coverage: float = 0.0
    """The share of the child's parameters that is copied."""
    identities: Mapping[str, Span] = field(default_factory=dict)
    """New convolutions that start by passing on their input channels at `source` unchanged."""
    silenced: frozenset[str] = frozenset()
    """The names of the last batch norm scales of new branches that start at zero."""
    passing: Mapping[str, str] = field(default_factory=dict)
    """Maps each new batch norm that starts as the identity to the one whose ReLU feeds it."""
    rankings: tuple[Ranking, ...] = ()
    """The donor's channels that are sorted before any copy, with the most important first."""
