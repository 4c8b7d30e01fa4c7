"""Measures the cost and identity of the networks that a sweep's `build` returns, untrained."""

from __future__ import annotations

import itertools
import json
import logging
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from evolve.core.genes import Gene, Genome, assemble
from evolve.core.memo import BoundedCache
from evolve.core.tensors import load_function, users_fault
from evolve.errors import UsageError
from evolve.plugins import SURVEYOR, load_reference
from evolve.sweeps.caller import importing
from evolve.sweeps.config import SweepSettings
from evolve.sweeps.parameters import config_of
from evolve.sweeps.tune.layout import Layout

_PROBES = 6
_MOST_DRAWS = 300
_ALL = "*"


class Network(NamedTuple):
    cost: Mapping[str, float]
    signature: str
    """A digest that is equal for configs that build the same network."""


def load_build(given: Any, sweep: SweepSettings) -> Callable[..., Any]:
    """Load the `build` function, from the swept function's module if a script defined both."""
    if isinstance(given, str) and sweep.folder:
        if given.startswith("__main__:") and sweep.function and "<" not in given:
            given = given.replace("__main__", sweep.function.partition(":")[0], 1)
        if sweep.folder not in sys.path:
            sys.path.append(sweep.folder)
    token = importing.set(True)
    try:
        return load_function("build", given)
    finally:
        importing.reset(token)


class Networks:
    """Caches each config's network cost, keyed by the config values that `build` reads."""

    def __init__(
        self, build: Callable[..., Any], sweep: SweepSettings, genes: Sequence[Gene]
    ) -> None:
        self._build, self._parameters, self._genes = build, sweep.declared(), genes
        self._layout = Layout.read(sweep.tune)
        self._survey = load_reference(SURVEYOR)(build, sweep.example)
        self._known: dict[tuple[str, ...], dict[str, Network | None]] = defaultdict(BoundedCache)
        self._warned = False
        self._read_in_probes: set[str] = set()

    def of(self, genome: Genome) -> Network | None:
        """Return the genome's network cost and signature, or None if it cannot be built."""
        _ = self.structural  # a failure in these probes is raised, not skipped
        try:
            return self._network(genome)
        except UsageError as fault:
            if not self._warned:
                logging.getLogger("evolve").warning("%s\nSuch configs are left out.", fault)
            self._warned = True
            self._known[(_ALL,)][repr(config_of(self._parameters, genome))] = None
            return None

    def builds(self) -> float:
        """Estimate how many configs differ in the values that `build` reads."""
        _ = self.structural
        read = self._read_in_probes
        genes = (g for g in self._genes if {_ALL, g.name, g.name.partition(".")[0]} & read)
        return math.prod(math.inf if g.levels is None else len(g.levels) for g in genes)

    @cached_property
    def structural(self) -> frozenset[str]:
        """The names of the parameters that change the network, found by building test configs."""
        genes, rng = self._genes, np.random.default_rng(0)
        ends = [assemble(genes, partial(_at, {}, unit)) for unit in (0.0, 1.0)]
        drawn = (assemble(genes, lambda g: g.from_unit(rng.random())) for _ in range(_MOST_DRAWS))
        bases = [*itertools.islice(filter(self._network, itertools.chain(ends, drawn)), _PROBES)]
        if not bases:
            raise UsageError("build returned None for every config that was tried. Return a model.")

        def signatures(base: Genome, gene: Gene) -> set[str]:
            known = (base | {gene.name: gene.from_unit(unit)} for unit in (0.0, 0.5, 1.0))
            networks = (self._network(assemble(genes, partial(_at, k, 0.5))) for k in known)
            return {network.signature for network in networks if network}

        found = frozenset(g.name for g in genes if any(len(signatures(b, g)) > 1 for b in bases))
        self._read_in_probes = {name for names in self._known for name in names}
        return found

    def _network(self, genome: Genome) -> Network | None:
        values = config_of(self._parameters, genome)
        for names, networks in self._known.items():
            if (key := _key(values, names)) in networks:
                return networks[key]
        config = _Config(self._layout.config(config_of(self._parameters, genome)))
        with users_fault(f"Building {json.dumps(values)} and running the example", self._build):
            network: Network | None = self._survey(config)
        names = tuple(sorted(config.read))
        self._known[names][_key(values, names)] = network
        return network


def _at(known: Genome, unit: float, gene: Gene) -> Any:
    return known.get(gene.name, gene.from_unit(unit))


def _key(config: Mapping[str, Any], names: tuple[str, ...]) -> str:
    return repr(config if _ALL in names else [config.get(name, ...) for name in names])


class _Config(dict[str, Any]):
    """A config dict that records which keys are read, so that unread keys need no new build."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.read.add(str(key))
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:  # `**config` also calls this override
        self.read.add(_ALL)
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if hasattr(dict, name) and name not in ("get", "__class__"):  # such as items or pop
            self.read.add(_ALL)
        return super().__getattribute__(name)
