"""Loads the space and the strategy that the settings name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from evolve.core.data import DataInfo
from evolve.core.space import NeuralSpace, Space
from evolve.core.tensors import TensorSpace
from evolve.errors import UsageError
from evolve.plugins import ADOPT, ADOPT_TENSORS, DATA, SPACES, STRATEGIES, load_reference, resolve
from evolve.settings import Settings
from evolve.settings.overrides import flat
from evolve.strategies import Strategy
from evolve.sweeps.config import ASKED
from evolve.sweeps.objective.space import ObjectiveSpace
from evolve.sweeps.space import SweepSpace


def space_class(name: str, given: Any = None) -> type[Space]:
    """Load the Space subclass that `name` stands for, or check the `given` class and return it."""
    kind = given or resolve("space", "table" if name.startswith("table:") else name, SPACES)
    if not (isinstance(kind, type) and issubclass(kind, Space)):
        raise UsageError(f"The space {name!r} must be a class derived from evolve.core.Space.")
    return kind


def make_space(
    settings: Settings,
    data: DataInfo | None = None,
    given: Any = None,
    pickled: bytes | None = None,
    functions: Mapping[str, Any] = {},
) -> Space:
    """Create the run's space. A neural one reads the data set, unless `data` describes it."""
    kind = space_class(settings.space, given)
    if kind.unused:
        _check_unused(kind, settings)
    if kind is SweepSpace:
        is_objective = settings.sweep.parameters == ASKED
        return (ObjectiveSpace if is_objective else SweepSpace)(settings, functions.get("build"))
    if not issubclass(kind, NeuralSpace):
        return kind(settings)
    data = data or load_reference(DATA[kind.inputs])(settings, pickled)
    return (
        kind(settings, data, functions) if issubclass(kind, TensorSpace) else kind(settings, data)
    )


def adopt_dataset(settings: Settings, kind: type[Space], dataset: Any) -> tuple[Settings, bytes]:
    """Take a data set from Python. Return settings that name it, and its pickle for workers."""
    adopt = load_reference(ADOPT_TENSORS if issubclass(kind, TensorSpace) else ADOPT)
    name, content = adopt(dataset, settings.data)
    return settings.model_copy(update={"dataset": name}), content


def _check_unused(kind: type[Space], settings: Settings) -> None:
    values, defaults = flat(settings.model_dump()), flat(Settings().model_dump())
    for name in sorted(kind.unused):
        if name in settings.genes or values[name] != defaults[name]:
            raise UsageError(f"{name} does nothing in the space {settings.space}. Remove it.")


def strategy_class(choice: Any) -> type[Strategy]:
    """Load the Strategy class for a name or object. An Optuna sampler gives the base class."""
    kind = resolve("strategy", choice, STRATEGIES) if isinstance(choice, str) else choice
    return kind if isinstance(kind, type) and issubclass(kind, Strategy) else Strategy
