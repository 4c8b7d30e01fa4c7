"""A part of a network as plain data, for drawing."""

from __future__ import annotations

from dataclasses import dataclass

from evolve.errors import UsageError


@dataclass(frozen=True)
class Branch:
    """An input to a node: the earlier nodes that it reads, by position, and the op it applies."""

    sources: tuple[int, ...]
    op: str = ""
    family: int = 0
    """The op's group. Ops in the same group are drawn in the same colour."""


@dataclass(frozen=True)
class Node:
    """An intermediate result in a drawn network. An input node has no branches."""

    name: str
    branches: tuple[Branch, ...] = ()


@dataclass(frozen=True)
class Graph:
    """A cell or phase of a network, for drawing. Its nodes are in topological order."""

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
