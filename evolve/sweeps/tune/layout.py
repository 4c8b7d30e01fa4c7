"""Rebuilds the config of a Tune `param_space` from the values of a sweep's parameters.

A parameter holds only JSON, and parameters nest only in groups. The layout says where Tune's config
has a list, a tuple or a Python object instead. It is a tree of these nodes:

| Node | The config has |
|---|---|
| `None` | the parameter's value |
| `["literal"]` | the Python literal that the parameter's text spells |
| `["object", n]` | the nth object, which a run cannot store |
| `["sample_from", n]` | what the nth object draws, with the parameter's value as its seed |
| `["dict", [[key, node], ...]]` | a dict |
| `["list", [node, ...]]`, `["tuple", ...]` | a list or a tuple |
| `["choice", {label: node}]` | the option whose label the parameter has |
"""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

OPTION = "option"
"""The name of the parameter that picks a choice's option, if the options hold parameters."""

Node = list[Any] | None
Keys = tuple[Any, ...]


class Pending(NamedTuple):
    """A `sample_from` that is still to be called, at `keys` in a config."""

    keys: Keys
    number: int
    seed: int | None


@dataclass(frozen=True)
class Layout:
    """What the setting `sweep.tune` stores about a `param_space`, beside its parameters."""

    root: Node = None
    grid: Sequence[str] = ()
    """The names of the parameters that came from `grid_search`, if others vary too."""
    objects: int = 0
    """How many Python objects the space holds."""

    @classmethod
    def read(cls, text: str | None) -> Layout:
        """Parse the setting. A sweep that is not Tune's gets a layout that changes nothing."""
        return cls(**json.loads(text or "{}"))

    def config(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Arrange the parameters' values as Tune's config, with labels in place of any objects."""
        return self.arrange(values, ())[0]

    def arrange(
        self, values: Mapping[str, Any], objects: Sequence[Any]
    ) -> tuple[dict[str, Any], list[Pending]]:
        """Arrange the parameters' values and the objects. List the `sample_from`s to call too."""
        arranger = _Arranger(objects)
        return arranger.value(self.root, values, ()), arranger.pending


@dataclass
class _Arranger:
    objects: Sequence[Any]
    pending: list[Pending] = field(default_factory=list)

    def value(self, node: Node, given: Any, keys: Keys) -> Any:
        match node:
            case ["literal"]:
                return ast.literal_eval(given)
            case ["object", number] if self.objects:
                return self.objects[number]
            case ["sample_from", number] if self.objects:
                self.pending.append(Pending(keys, number, given and given["draw"]))
                return self.objects[number]
            case ["dict", pairs]:
                return {key: self._member(child, given, keys, key) for key, child in pairs}
            case ["list" | "tuple" as kind, children]:
                items = [self._member(child, given, keys, n) for n, child in enumerate(children)]
                return items if kind == "list" else tuple(items)
            case ["choice", options] if isinstance(given, Mapping):
                return self.value(options[given[OPTION]], given.get(given[OPTION]), keys)
            case ["choice", options]:
                return self.value(options[given], given, keys)
        return given

    def _member(self, node: Node, group: Mapping[str, Any] | None, keys: Keys, key: Any) -> Any:
        return self.value(node, (group or {}).get(str(key)), (*keys, key))
