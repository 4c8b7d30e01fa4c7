"""A network as Python that needs nothing of evolve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Call:
    """An expression. Its arguments are literals, calls, and lists of them."""

    function: str
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """The network's tensors have the names that `build` gives them."""

    module: str
    """Its text is copied: all but the docstring, which is one paragraph."""
    network: Call
    """Makes the network, from what the module defines."""
    omitted: tuple[str, ...] = ()
    """The prefixes of tensors that only training needs."""
