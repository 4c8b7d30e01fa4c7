"""The search space of an Optuna objective, which declares no genes."""

from __future__ import annotations

from typing import Any

from evolve.core.genes import Genome, same_value
from evolve.sweeps.space import SweepSpace
from evolve.sweeps.splits import is_named_like_split


class ObjectiveSpace(SweepSpace):
    """A sweep's space in which each trial asks for its own genes while it runs."""

    declares_genes = False

    def canonical(self, genome: Genome) -> Any:
        return genome

    def same_split(self, donor: Genome, child: Genome) -> bool:
        names = filter(is_named_like_split, {*donor, *child})
        return all(same_value(donor.get(name), child.get(name)) for name in names)

    def describe(self, genome: Genome) -> list[dict[str, str]]:
        return super().describe(genome) or [{"gene": "", "value": "It asked for no parameter."}]
