"""The space and the strategy that the settings name."""

from __future__ import annotations

from typing import Any

from evolve.core.data import DataInfo
from evolve.core.space import NeuralSpace, Space
from evolve.errors import UsageError
from evolve.plugins import DATA, SPACES, STRATEGIES, load_reference, resolve
from evolve.settings import Settings
from evolve.strategies import Strategy


def space_class(name: str, given: Any = None) -> type[Space]:
    """The class that `name` stands for, unless the user has `given` the class itself."""
    kind = given or resolve("space", "table" if name.startswith("table:") else name, SPACES)
    if not (isinstance(kind, type) and issubclass(kind, Space)):
        raise UsageError(f"The space {name!r} must be a class derived from evolve.core.Space.")
    return kind


def make_space(
    settings: Settings,
    data: DataInfo | None = None,
    given: Any = None,
    pickled: bytes | None = None,
) -> Space:
    """The space. A neural one reads and checks the data set, unless `data` describes it."""
    kind = space_class(settings.space, given)
    if issubclass(kind, NeuralSpace):
        return kind(settings, data or load_reference(DATA[kind.inputs])(settings, pickled))
    return kind(settings)


def strategy_class(choice: Any) -> type[Strategy]:
    """The class that a name or an object stands for. For an Optuna sampler, the base class."""
    kind = resolve("strategy", choice, STRATEGIES) if isinstance(choice, str) else choice
    return kind if isinstance(kind, type) and issubclass(kind, Strategy) else Strategy
