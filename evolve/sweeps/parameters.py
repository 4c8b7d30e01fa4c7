"""Converts a sweep file's nested `parameters` to flat genes, and a genome back to a config."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evolve.core.genes import Gene, When
from evolve.errors import unknown
from evolve.sweeps.distributions import read_gene
from evolve.sweeps.place import Place

MAX_PARAMETERS = 500
_OURS = ("when", "perturb", "inherit")


@dataclass(frozen=True)
class Parameter:
    """One parameter of a sweep file, with a gene named by its path joined with dots."""

    path: tuple[str, ...]
    gene: Gene
    place: Place
    inherit: bool | None = None
    """Whether trials with different values may inherit weights. None decides by the name."""


@dataclass(frozen=True)
class _Condition:
    """A `when` condition as the sweep file gives it, on the parameter or group at `path`."""

    path: tuple[str, ...]
    written: Any
    place: Place


def read_parameters(tree: Any, place: Place, grid: bool) -> list[Parameter]:
    """Parse a sweep file's `parameters`, sorted by name but each after any it depends on."""
    leaves: dict[str, tuple[Parameter, list[_Condition]]] = {}
    for parameter, conditions in _leaves(tree, (), place, grid):
        if parameter.gene.name in leaves:
            raise parameter.place.error("is declared both nested and with dots. Rename one.")
        if len(leaves) == MAX_PARAMETERS:
            raise place.error(f"holds more than the limit of {MAX_PARAMETERS}. Remove some.")
        leaves[parameter.gene.name] = parameter, conditions
    known = {name: parameter for name, (parameter, _) in leaves.items()}
    waiting = [_conditional(parameter, found, known) for parameter, found in leaves.values()]

    placed: dict[str, Parameter] = {}
    while waiting:
        ready = (p for p in waiting if p.gene.when is None or p.gene.when.gene in placed)
        if (first := next(ready, None)) is None:
            raise waiting[0].place.error("depends on a circle of `when` keys. Remove one of them.")
        placed[first.gene.name] = first
        waiting = [parameter for parameter in waiting if parameter is not first]
    return list(placed.values())


def _leaves(
    tree: Any, path: tuple[str, ...], place: Place, grid: bool
) -> Iterator[tuple[Parameter, list[_Condition]]]:
    """Yield each parameter in the tree with its `when` conditions, innermost first."""
    if not place.mapping(tree, "lr: {min: 0.001, max: 0.1}"):
        raise place.error("is empty. Add a parameter, such as lr: {min: 0.001, max: 0.1}.")
    for name in sorted(tree):
        here, inner = place / name, (*path, name)
        key = "values" if isinstance(tree[name], list) else "value"
        written = here.mapping(tree[name], f"{name}: {{{key}: {tree[name]!r:.40}}}")
        conditions = (
            [_Condition(inner, written["when"], here / "when")] if "when" in written else []
        )
        for switch in written.keys() & {"perturb", "inherit"}:
            if not isinstance(written[switch], bool):
                raise (here / switch).error(f"is {written[switch]!r:.60}. Write true or false.")
        perturb, inherit = written.get("perturb", True), written.get("inherit")
        spec = {key: value for key, value in written.items() if key not in _OURS}
        if "parameters" not in spec:
            gene = read_gene(".".join(inner), spec, here, grid)
            yield Parameter(inner, replace(gene, perturb=perturb), here, inherit), conditions
            continue
        here.warn_of_others(spec, ["parameters", *_OURS])
        for leaf, own in _leaves(spec["parameters"], inner, here / "parameters", grid):
            gene = replace(leaf.gene, perturb=leaf.gene.perturb and perturb)
            leaf_inherit = inherit if leaf.inherit is None else leaf.inherit
            yield replace(leaf, gene=gene, inherit=leaf_inherit), own + conditions


def _conditional(
    parameter: Parameter, conditions: Sequence[_Condition], known: Mapping[str, Parameter]
) -> Parameter:
    if not conditions:
        return parameter
    path, written, place = conditions[0].path, conditions[0].written, conditions[0].place
    if not isinstance(written, dict) or len(written) != 1:
        raise place.error("must name one parameter. Write it like when: {optimizer: [sgd, lars]}.")
    ((name, wanted),) = written.items()
    other = known.get(".".join((*path[:-1], name))) or known.get(name)
    if other is None:
        raise place.error(f"is wrong. {unknown('parameter', name, known)}")
    # A gene has one condition. The group's still holds if the other parameter is in the group.
    if len(conditions) > 1 and other.path[: len(conditions[1].path)] != conditions[1].path:
        raise place.error("lies in a group with a `when` of its own. Name a member of that group.")
    values = wanted if isinstance(wanted, list) and not other.gene.allows(wanted) else [wanted]
    if not values or not all(map(other.gene.allows, values)):
        raise place.error(f"asks for {wanted!r:.60}. Give only values that {name} can take.")
    return replace(parameter, gene=replace(parameter.gene, when=When(other.gene.name, values)))


def varied(parameters: Sequence[Parameter]) -> list[str]:
    """Return the names of the parameters that have more than one possible value."""
    return [p.gene.name for p in parameters if p.gene.levels is None or len(p.gene.levels) > 1]


def config_of(parameters: Sequence[Parameter], genome: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a genome to the config that the code gets, nested as in the sweep file."""
    config: dict[str, Any] = {}
    for parameter in sorted(parameters, key=lambda parameter: parameter.path):
        if parameter.gene.name in genome:
            group = config
            for key in parameter.path[:-1]:
                group = group.setdefault(key, {})
            group[parameter.path[-1]] = copy.deepcopy(genome[parameter.gene.name])
    return config
