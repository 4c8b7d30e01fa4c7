"""Which part of a donor each part of a macro network comes from."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from evolve.core.transfer import Span, Transfer
from evolve_spaces.macro.layout import OUTPUT, Layout
from evolve_spaces.parts.graphs import align
from evolve_spaces.parts.layers import Part
from evolve_spaces.parts.matching import plan_transfer


def transfer(donor: Layout, child: Layout) -> Transfer:
    """Match nodes by number. A node that gains a second input keeps passing on its first."""
    pairs: list[tuple[Part, Part | None]] = [(child.classifier, donor.classifier)]
    labels: dict[Hashable, Hashable] = {}
    identities = {}
    for index, (new, old) in enumerate(zip(child.phases, donor.phases, strict=True)):
        aligned = align(new.genes.graph(), old.genes.graph(), first=1)
        theirs = {0: 0, OUTPUT: OUTPUT} | {n + 1: other + 1 for n, other in enumerate(aligned)}
        labels |= {(index, node): (index, other) for node, other in theirs.items()}
        pairs.append((new.entry, old.entry))
        pairs += [(part, old.nodes.get(theirs[node])) for node, part in new.nodes.items()]
        for node, part in new.merges.items():
            pairs.append((part, old.merges.get(theirs[node])))
            for place, source in enumerate(new.wiring[node]):
                if old.wiring.get(theirs[node]) == (theirs[source],):
                    identities[f"{part.name}.0.weight"] = Span(0, place * new.width, new.width)
    return replace(plan_transfer(pairs, labels), identities=identities)
