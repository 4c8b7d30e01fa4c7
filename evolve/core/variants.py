"""How a space of pretrained models describes its networks to a strategy."""

from __future__ import annotations

from typing import NamedTuple, Protocol, runtime_checkable

from evolve.core.genes import Genome

HEAD_EXAMPLES, HEAD_SHARE = 1500, 0.25
"""Before fine-tuning, a head is fitted to this many examples, in at most this share of the time."""


class Variant(NamedTuple):
    """One way to use a pretrained model."""

    model: str
    resolution: int
    """The size of an input: an image's side in pixels, or the most tokens of a text."""
    depth: int | None
    """The number of blocks that are kept, or None for all of them."""


@runtime_checkable
class HasVariants(Protocol):
    """A space whose models can be run on inputs of other sizes, and cut short."""

    def variant_of(self, genome: Genome) -> Variant:
        """Say which model a genome uses, and how."""

    def as_variant(self, genome: Genome, variant: Variant) -> Genome:
        """Give the genome that is this variant, and otherwise like the given one."""


def uncut(space: HasVariants, genome: Genome) -> Genome:
    """Give the genome of the same model and resolution with all its blocks."""
    return space.as_variant(genome, space.variant_of(genome)._replace(depth=None))
