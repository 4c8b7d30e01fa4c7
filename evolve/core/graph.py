"""A part of a network as plain data, for drawing."""

from __future__ import annotations

from dataclasses import dataclass

from evolve.errors import UsageError


@dataclass(frozen=True)
class Branch:
    """One way into a node: the earlier nodes that it reads, by position, and what it applies."""

    sources: tuple[int, ...]
    op: str = ""
    family: int = 0
    """Ops of one family are drawn in one colour."""


@dataclass(frozen=True)
class Node:
    """A value in the network. An input has no branches."""

    name: str
    branches: tuple[Branch, ...] = ()


@dataclass(frozen=True)
class Graph:
    """A cell or a phase, with its nodes in an order in which they can be computed."""

    title: str
    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        if not self.nodes:
            raise UsageError(f"The graph {self.title!r} has no nodes. Give it one, or omit it.")
        for position, node in enumerate(self.nodes):
            if any(not 0 <= s < position for branch in node.branches for s in branch.sources):
                raise UsageError(
                    f"The node {node.name!r} of the graph {self.title!r} reads one that does not "
                    "come before it. List each node after its sources."
                )
