"""A canonical form for small directed acyclic graphs."""

from __future__ import annotations

from functools import lru_cache

Node = tuple[tuple[int, int], ...]
"""A node's incoming edges, in any order, each as (label, source)."""


@lru_cache(maxsize=1 << 15)
def canonical_graph(
    nodes: tuple[Node, ...], first: int
) -> tuple[tuple[Node, ...], tuple[int, ...]]:
    """Renumber a graph so that isomorphic ones are equal. Also return each node's old index.

    Sources below `first` are fixed inputs, and source `first + i` is `nodes[i]`. The form is the
    least over all topological orders, found by following every order that ties for least so far.
    Hashing subtrees would be simpler, but cannot tell one shared node from two equal ones.
    """
    read = {source - first for node in nodes for _, source in node}
    orders: list[tuple[int, ...]] = [()]
    form: list[Node] = []
    for _ in nodes:
        extensions: dict[Node, list[tuple[int, ...]]] = {}
        for order in orders:
            number = {source: source for source in range(first)}
            number |= {first + old: first + new for new, old in enumerate(order)}
            unread: set[Node] = set()
            for index, node in enumerate(nodes):
                if first + index in number or any(source not in number for _, source in node):
                    continue
                renamed = tuple(sorted([(label, number[source]) for label, source in node]))
                if index not in read:
                    if renamed in unread:
                        continue  # equal nodes that nothing reads are interchangeable
                    unread.add(renamed)
                extensions.setdefault(renamed, []).append((*order, index))
        form.append(min(extensions))
        orders = extensions[form[-1]]
    return tuple(form), orders[0]


def align(child: tuple[Node, ...], donor: tuple[Node, ...], first: int) -> list[int]:
    """Return the donor node that matches each child node.

    Nodes are matched by isomorphism if the graphs have one, and otherwise by position.
    """
    child_form, child_order = canonical_graph(child, first)
    donor_form, donor_order = canonical_graph(donor, first)
    if child_form != donor_form:
        return list(range(len(child)))
    return [old for _, old in sorted(zip(child_order, donor_order, strict=True))]
