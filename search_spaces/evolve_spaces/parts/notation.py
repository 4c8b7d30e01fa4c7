"""Parse genomes that are written as lists of integers, as papers print them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from evolve.core import Categorical, Genome
from evolve.errors import UsageError


def parse_indices(text: str, genes: Sequence[Categorical]) -> Genome | None:
    """Parse a list of integers, each the index of one gene's value, into a genome.

    Return None if `text` is not such a list.
    """
    if not re.fullmatch(r"[\d\s,\[\]()]*\d[\d\s,\[\]()]*", text):
        return None
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if len(numbers) != len(genes):
        raise UsageError(
            f"The genome has {len(numbers)} integers, but this space needs {len(genes)}, "
            f"from {genes[0].name} to {genes[-1].name}."
        )
    for position, (gene, number) in enumerate(zip(genes, numbers, strict=True), start=1):
        if number >= len(gene.values):
            raise UsageError(
                f"Integer {position} of the genome ({gene.name}) is {number}. "
                f"It must be from 0 to {len(gene.values) - 1}."
            )
    return {gene.name: gene.values[n] for gene, n in zip(genes, numbers, strict=True)}
