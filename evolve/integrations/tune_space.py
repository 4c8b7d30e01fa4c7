"""Converts a Ray Tune `param_space` to an evolve search space."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ray.tune.search import sample

from evolve.core.genes import Categorical, Gene, Genome, Ordered, When
from evolve.core.space import Space
from evolve.errors import UsageError, unknown
from evolve.settings import Settings
from evolve.sweeps.tune.domains import Scale, children, is_grid, is_number, near, varies

Config = dict[str, Any]
Cost = Callable[[Config], float]


class TuneSpace(Space):
    """A search space with a gene for each domain of a Tune `param_space`, named by its path."""

    settings: Settings

    def __init__(self, settings: Settings, param_space: Config, cost: Cost | None = None) -> None:
        super().__init__(settings)
        self._tree = param_space
        self._cost = cost
        self._scales: dict[str, Scale] = {}
        self.genes = tuple(self._declare(param_space, "", None))
        if not self.genes:
            raise UsageError(
                "The param_space has nothing to search. Give it at least one domain, such as "
                "tune.loguniform(1e-4, 1e-1) or tune.choice([32, 64])."
            )

    def _declare(self, node: Any, path: str, when: When | None) -> Iterator[Gene]:
        if is_grid(node):
            raise UsageError(
                f"The param {path!r} is a tune.grid_search, which only Tune's own search expands. "
                'Write tune.choice, and for every combination pass strategy="grid".'
            )
        if isinstance(node, sample.Categorical):
            yield replace(_choice_gene(path, node.categories), when=when)
            for position, option in enumerate(node.categories):
                yield from self._declare(option, f"{path}/{position}", When(path, [position]))
        elif isinstance(node, sample.Domain):
            scale = self._scales[path] = Scale.of(path, node)
            yield replace(scale.gene, when=when)
        for key, child in children(node):
            yield from self._declare(child, _below(path, key), when)

    def config(self, genome: Genome) -> Config:
        """Convert a genome to a complete Tune config, constants included."""

        def build(node: Any, path: str) -> Any:
            if isinstance(node, sample.Categorical):
                return build(node.categories[genome[path]], f"{path}/{genome[path]}")
            if isinstance(node, sample.Domain):
                return self._scales[path].to_param(genome[path])
            built = {key: build(child, _below(path, key)) for key, child in children(node)}
            if isinstance(node, dict):
                return built
            return type(node)(built.values()) if built else node

        return dict(build(self._tree, ""))

    def suggestion(self, genome: Genome) -> Config:
        """Convert a genome to a Tune config without the constants, which Tune adds itself."""
        return _searched(self._tree, self.config(genome))

    def canonical(self, genome: Genome) -> str:
        return repr(self.suggestion(genome))

    def cost(self, genome: Genome) -> Mapping[str, float]:
        if self._cost is None or not self.settings.objectives:
            return {}
        name = self.settings.objectives[-1].rpartition(":")[0]
        return {name: float(self._cost(self.config(genome)))}

    def values(self, point: Mapping[str, Any]) -> Genome:
        """Convert a complete or partial Tune config to gene values."""
        return self._match(self._tree, "", point)

    def _match(self, node: Any, path: str, value: Any) -> Genome:
        if isinstance(node, sample.Categorical):
            for position, option in enumerate(node.categories):
                try:
                    return {path: position} | self._match(option, f"{path}/{position}", value)
                except UsageError:
                    continue
        elif isinstance(node, sample.Domain):
            if (found := self._scales[path].to_value(value)) is not None:
                return {path: found}
        elif isinstance(node, dict) and isinstance(value, Mapping):
            for key in value.keys() - node.keys():
                raise unknown("param in points_to_evaluate", key, map(str, node))
            return self._match_each(node, path, value)
        elif isinstance(node, list | tuple) and isinstance(value, list | tuple):
            if len(node) == len(value):
                return self._match_each(node, path, dict(enumerate(value)))
        elif (type(node) is type(value) and node == value) or near(node, value):
            return {}
        raise UsageError(
            f"points_to_evaluate sets {path!r} to {value!r:.80}, which is not in its domain "
            f"{getattr(node, 'domain_str', node)!s:.200}. Change the value, or leave it out. (Tune "
            "shows a searcher only numbers, text and None, so any other object must be left out.)"
        )

    def _match_each(self, node: Any, path: str, values: Mapping[Any, Any]) -> Genome:
        found = (self._match(node[key], _below(path, key), values[key]) for key in values)
        return {name: value for part in found for name, value in part.items()}

    def equals(self, other: TuneSpace) -> bool:
        """Return whether both spaces search the same domains. Their constants may differ."""
        mine, theirs = (_shape(_searched(space._tree, space._tree)) for space in (self, other))
        return bool(mine == theirs) and self._scales == other._scales


def _choice_gene(name: str, options: list[Any]) -> Categorical:
    """Create a gene whose values are indices into `options`, ordered if those are numbers."""
    positions = list(range(len(options)))
    if all(map(is_number, options)):
        return Ordered(name, sorted(positions, key=options.__getitem__))
    return Categorical(name, positions)


def _below(path: str, key: Any) -> str:
    return f"{path}/{key}" if path else str(key)


def _searched(tree: Config, config: Config) -> Config:
    """Return the entries of `config` that are searched, which means `tree` has a domain there."""
    return {
        key: _searched(node, config[key]) if isinstance(node, dict) else config[key]
        for key, node in tree.items()
        if varies(node)
    }


def _shape(node: Any) -> Any:
    """Return a `param_space` as plain data to compare, without its numeric ranges."""
    if isinstance(node, sample.Categorical):
        return [_shape(option) for option in node.categories]
    if isinstance(node, sample.Domain):
        return sample.Domain
    return {key: _shape(child) for key, child in children(node)} or node
