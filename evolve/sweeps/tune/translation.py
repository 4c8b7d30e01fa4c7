"""Translates a Ray Tune `param_space` into a sweep's `parameters`, which hold the real values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.tune.search import sample

from evolve.core.genes import Numeric, assemble
from evolve.errors import UsageError
from evolve.sweeps.parameters import config_of, read_parameters
from evolve.sweeps.place import Place
from evolve.sweeps.tune.domains import Scale, children, is_grid, is_number, varies
from evolve.sweeps.tune.layout import OPTION, Layout, Node
from evolve.sweeps.tune.sampling import independent_draws, random_functions
from evolve.sweeps.tune.values import is_json, is_literal, labels_of, python_value

_MOST_LISTED = 100
"""A range with up to this many steps is listed, so that its ends are as likely as the rest."""
_QUANTILES = 256
"""How many values stand for a `sample_from` that draws from a continuous distribution."""
_PROBES = 50

Path = tuple[str, ...]
Spec = dict[str, Any]


class Translation(NamedTuple):
    """A `param_space` as a sweep file's `parameters`, with what it takes to rebuild its configs."""

    parameters: dict[str, Any]
    layout: Layout
    objects: list[Any]
    is_grid: bool
    """Whether `grid_search` is all that varies, so that Tune would try each combination."""


def translate(param_space: dict[str, Any], for_grid: bool = False) -> Translation:
    """Translate a `param_space`. With `for_grid`, list the values of every quantised range."""
    walk = _Walk(for_grid)
    layout = Layout(walk.node(param_space, (), {}), objects=len(walk.objects))
    if walk.seeds:
        drawing = random_functions(layout, _samples(_nested(walk.specs)), walk.objects)
        for number in walk.seeds.keys() - drawing:
            del walk.specs[walk.seeds[number]]
    if not walk.specs:
        raise UsageError(
            "The parameters have nothing to search. Give them at least one domain, such as "
            "tune.loguniform(1e-4, 1e-1) or tune.choice([32, 64])."
        )
    only_grid = all("value" in spec or path in walk.gridded for path, spec in walk.specs.items())
    layout = layout if only_grid else replace(layout, grid=walk.grid)
    return Translation(_nested(walk.specs), layout, walk.objects, only_grid)


class _Walk:
    """Visits a `param_space`, and collects a parameter for each domain and each constant."""

    def __init__(self, for_grid: bool) -> None:
        self._for_grid = for_grid
        self.specs: dict[Path, Spec] = {}
        self.objects: list[Any] = []
        self.seeds: dict[int, Path] = {}
        """The parameter that seeds each `sample_from`, by the function's place in `objects`."""
        self.gridded: set[Path] = set()

    @property
    def grid(self) -> list[str]:
        """The names of the `grid_search` parameters that every trial has."""
        return sorted(".".join(path) for path in self.gridded if "when" not in self.specs[path])

    def node(self, node: Any, path: Path, when: Spec) -> Node:
        """Collect the parameters under `node`, and return its layout. `when` is their condition."""
        if is_grid(node):
            return self._choice(list(node["grid_search"]), path, when, grid=True)
        if isinstance(node, sample.Categorical):
            return self._choice(node.categories, path, when, grid=node.is_grid())
        if isinstance(node, sample.Function):
            return self._function(node, path, when)
        if isinstance(node, sample.Domain):
            self.specs[path] = _range(Scale.of(".".join(path), node), self._for_grid) | when
            return None
        if varies(node) or (type(node) is dict and not is_literal(node) and _has_text_keys(node)):
            return self._container(node, path, when)
        return self._constant(python_value(node), path, when)

    def _container(self, node: Any, path: Path, when: Spec) -> Node:
        members = []
        for key, child in children(node):
            if type(key) not in (str, int):
                raise UsageError(
                    f"The parameters have the key {key!r:.60}. Use text or a whole number."
                )
            members.append([key, self.node(child, (*path, str(key)), when)])
        if isinstance(node, dict):
            return ["dict", members]
        return ["list" if isinstance(node, list) else "tuple", [child for _, child in members]]

    def _constant(self, value: Any, path: Path, when: Spec) -> Node:
        if not (is_json(value) or is_literal(value)):
            return self._object(value, path)
        self.specs[path] = {"value": value if is_json(value) else repr(value)} | when
        return None if is_json(value) else ["literal"]

    def _object(self, value: Any, path: Path) -> Node:
        if isinstance(value, ray.ObjectRef):
            raise UsageError(
                f"The parameter {'.'.join(path)!r} is in Ray's object store, which trials cannot "
                "reach. Give the object itself to tune.with_parameters."
            )
        self.objects.append(value)
        return ["object", len(self.objects) - 1]

    def _choice(self, given: Sequence[Any], path: Path, when: Spec, grid: bool = False) -> Node:
        options = [python_value(option) for option in given]
        labels, layout = labels_of(options), None
        if varies(options):
            picker = (*path, OPTION)
            chosen = ({"when": {".".join(picker): [label]}} for label in labels)
            nodes = map(self.node, options, ((*path, label) for label in labels), chosen)
            path, values, layout = picker, labels, ["choice", dict(zip(labels, nodes, strict=True))]
        elif all(map(is_json, options)):
            values = options
        elif all(map(is_literal, options)):
            values, layout = [repr(option) for option in options], ["literal"]
        else:
            objects = (self._object(option, path) for option in options)
            values, layout = labels, ["choice", dict(zip(labels, objects, strict=True))]
        self.specs[path] = {"values": values} | when
        if grid:
            self.gridded.add(path)
        return layout

    def _function(self, domain: sample.Function, path: Path, when: Spec) -> Node:
        """Search a `sample_from` by its values if they can be listed, and otherwise by its seed."""
        draws = independent_draws(domain) or []
        counts = Counter(map(repr, draws))
        if len(counts) > _MOST_LISTED and all(map(is_number, draws)):
            middles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
            ordered = sorted(draws)
            return self._choice([ordered[int(at * len(draws))] for at in middles], path, when)
        if 0 < len(counts) <= _MOST_LISTED:
            distinct = dict(sorted({repr(value): value for value in draws}.items()))
            layout = self._choice([*distinct.values()], path, when)
            if not self._for_grid:
                self.specs[path]["probabilities"] = [counts[text] / len(draws) for text in distinct]
            return layout
        self.objects.append(domain)
        seed = self.seeds[len(self.objects) - 1] = (*path, "draw")
        self.specs[seed] = {"distribution": "int_uniform", "min": 0, "max": 2**31 - 1} | when
        return ["sample_from", len(self.objects) - 1]


def _has_text_keys(node: dict[Any, Any]) -> bool:
    """Return whether a constant dict is a small group of settings, and not a table of data."""
    return len(node) <= _MOST_LISTED and all(type(key) is str for key in node)


def _range(scale: Scale, for_grid: bool) -> Spec:
    """Write a numeric domain as a sweep file would."""
    step = scale.step and (int(scale.step) if scale.whole else float(scale.step))
    gene, steps = scale.gene, {"q": step} if step else {}
    if scale.normal is not None:
        shape = {"mu": scale.normal.mean, "sigma": scale.normal.stdev}
        return {"distribution": "q_normal" if step else "normal", **shape, **steps}
    if not isinstance(gene, Numeric):
        return {"value": scale.to_param(gene.from_unit(0))}
    bounds = {"min": scale.to_param(gene.low), "max": scale.to_param(gene.high)}
    kind = "log_uniform_values" if gene.log else "uniform"
    if gene.levels is None:
        return {"distribution": kind, **bounds}
    if scale.whole and step in (None, 1) and not gene.log:
        return {"distribution": "int_uniform", **bounds}
    if for_grid or (len(gene.levels) <= _MOST_LISTED and not gene.log):
        return {"values": [scale.to_param(level) for level in gene.levels]}
    return {"distribution": f"q_{kind}", "q": step or 1, **bounds}


def _nested(specs: dict[Path, Spec]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for path, spec in specs.items():
        group = parameters
        for name in path[:-1]:
            group = group.setdefault(name, {"parameters": {}})["parameters"]
        group[path[-1]] = spec
    return parameters


def _samples(tree: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the values of the parameters for some random trials, the same ones each time."""
    parameters = read_parameters(tree, Place() / "parameters", grid=False)
    genes, rng = [parameter.gene for parameter in parameters], np.random.default_rng(0)
    for _ in range(_PROBES):
        yield config_of(parameters, assemble(genes, lambda gene: gene.from_unit(rng.random())))
