"""A description of a network, from which evolve both builds it and writes it out as Python."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Call:
    """A call of a function by name. Its arguments are literals, calls, and lists of them."""

    function: str
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """A network's definition: a module that does not import evolve, and a call into it."""

    module: str
    """The module's import path. Export copies its source, without the one-paragraph docstring."""
    network: Call
    """The call that makes the network, whose tensors have the same names as in training."""
    omitted: tuple[str, ...] = ()
    """The prefixes of the names of tensors that only training needs."""

    def build(self, **keywords: Any) -> Any:
        """Make the network with fresh weights. Any keywords are added to the outermost call."""
        call = self.network
        call = Call(call.function, call.arguments, {**call.keywords, **keywords})
        return _evaluate(call, importlib.import_module(self.module))


def _evaluate(value: Any, module: ModuleType) -> Any:
    if isinstance(value, list):
        return [_evaluate(item, module) for item in value]
    if not isinstance(value, Call):
        return value
    arguments = [_evaluate(argument, module) for argument in value.arguments]
    keywords = {name: _evaluate(argument, module) for name, argument in value.keywords.items()}
    return attrgetter(value.function)(module)(*arguments, **keywords)
