"""The problem that a strategy works on: a space, the settings searched beside it, and limits."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from evolve.core.genes import Categorical, Genome, check_declarations, count_genomes, every_genome
from evolve.core.latencies import Latencies
from evolve.core.objectives import Objective
from evolve.core.space import Space
from evolve.core.trial import Trial
from evolve.errors import UsageError, unknown

if TYPE_CHECKING:
    from numpy.random import Generator


class Problem:
    """Joins a space's genes with those that the settings declare, such as `train.lr`."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.settings = settings = space.settings
        self._added = settings.declared_genes()
        self.genes = (*space.genes, *self._added)
        check_declarations(self.genes)
        self._fixed: Genome | None = None
        if settings.genome is not None:
            genome = self.parse(settings.genome)
            self._fixed = {g.name: genome[g.name] for g in space.genes if g.name in genome}
            only = (Categorical(name, [value]) for name, value in self._fixed.items())
            self.genes = (*only, *self._added)
        self.objectives = tuple(map(Objective.parse, settings.objectives or space.objectives))
        self.limits = settings.limits()
        """The upper limits on `flops` and `params`, by metric name."""
        self.latencies = Latencies(self.genes, self.key, self.flops)
        """The latencies that trials have measured, and predictions for other architectures."""

    def observe(self, finished: Sequence[Trial]) -> None:
        """Update the latency measurements and predictions from the finished trials."""
        if self.settings.measures_latency:
            self.latencies.observe(finished)

    def latency_ms(self, genome: Genome) -> float | None:
        """Return the latency that a trial measured for this genome's architecture, or None."""
        return self.latencies.measured(genome)

    def key(self, genome: Genome) -> str:
        """Return a hash that is equal for genomes that describe the same experiment."""
        names = {gene.name for gene in self._added}.difference(self.space.accounts_for())
        added = {name: genome[name] for name in names if name in genome}
        text = json.dumps([self.space.canonical(genome), added], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def cost(self, genome: Genome) -> Mapping[str, float]:
        """Return the metrics that are known without training, such as `flops` and `params`."""
        return self.space.cost(genome)

    def flops(self, genome: Genome) -> float:
        """Return the genome's FLOPs, or 1 if the space cannot count them."""
        return self.cost(genome).get("flops", 1.0)

    def excess(self, genome: Genome) -> float:
        """Sum the shares by which a genome exceeds the cost limits. Infinite if it is invalid."""
        if not self.space.valid(genome):
            return math.inf
        # A network whose FLOPs cannot be counted is not known to be within a limit on them.
        shares = [self.cost(genome).get(name, math.inf) / top for name, top in self.limits.items()]
        if self.settings.max_latency is not None:
            shares.append(self.latencies.at_least(genome) / self.settings.max_latency)
        return sum(max(0.0, share - 1) for share in shares)

    def broken_limit(self, metrics: Mapping[str, float]) -> str | None:
        """Describe a cost limit that these metrics exceed, or return None if there is none."""
        latency, most = metrics.get("latency_ms", 0), self.settings.max_latency
        if most is not None and latency > most:
            return f"its latency of {latency:g} ms is over --max-latency {most:g}ms"
        over = (name for name, limit in self.limits.items() if metrics.get(name, 0) > limit)
        return next((f"it is over --max-{name}" for name in over), None)

    def admits(self, genome: Genome) -> bool:
        """Whether the genome is valid and within the limits."""
        return self.excess(genome) == 0

    def sample(self, rng: Generator) -> Genome:
        """Draw a random genome, which may be invalid or over the limits."""
        return self.fill(self._fixed or self.space.sample(rng), rng)

    def fill(self, partial: Mapping[str, object], rng: Generator) -> Genome:
        """Complete a partial genome with random values for the active genes that it lacks."""
        genome: Genome = {} if self.space.declares_genes else dict(partial)
        for gene in self.genes:
            if gene.when is None or gene.active(genome):
                known = gene.name in partial
                genome[gene.name] = partial[gene.name] if known else gene.from_unit(rng.random())
        return genome

    def size(self) -> float:
        """Return an upper bound on the number of genomes."""
        return (1 if self._fixed else self.space.size()) * count_genomes(self._added)

    def genomes(self) -> Iterator[Genome]:
        """Yield every genome of a finite problem, including invalid and over-limit ones."""
        for genome in [self._fixed] if self._fixed else self.space.genomes():
            yield from every_genome(self._added, genome)

    def parse(self, text: str) -> Genome:
        """Read a genome as a user writes it: a JSON object, or one of the space's short forms."""
        if not text.lstrip().startswith("{"):
            return self.checked(self.space.parse(text.strip()))
        try:
            return self.checked(json.loads(text))
        except json.JSONDecodeError as error:
            raise UsageError(f"The genome {text[:60]!r} is not valid JSON: {error}.") from None

    def exact(self, genome: Genome) -> Genome:
        """Normalise each allowed value (16.0 to 16), so that equal genomes get equal keys."""
        genes = (gene for gene in self.genes if gene.name in genome)
        return genome | {g.name: g.exact(genome[g.name]) for g in genes if g.allows(genome[g.name])}

    def checked(self, genome: Genome) -> Genome:
        """Validate and normalise a genome. Raises UsageError for a missing or wrong value."""
        genes = {gene.name: gene for gene in self.genes}
        for name, value in genome.items() if self.space.declares_genes else ():
            if name not in genes:
                raise unknown("gene", name, genes)
            if not genes[name].allows(value):
                low, high = genes[name].from_unit(0), genes[name].from_unit(1)
                allowed = f"{low} to {high}" if genes[name].ordered else genes[name].levels
                raise UsageError(f"The gene {name!r} cannot be {value!r}. It allows {allowed}.")
        genome = self.space.completed(self.exact(genome))
        for gene in self.space.genes:
            if gene.active(genome) and gene.name not in genome:
                raise UsageError(f"The genome has no value for the gene {gene.name!r}. Add one.")
        return genome
