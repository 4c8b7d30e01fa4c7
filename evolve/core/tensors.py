"""A space whose model, loss and metrics are the user's own functions of tensors."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

from evolve.core.config import ProblemSettings
from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.space import NeuralSpace
from evolve.errors import UsageError
from evolve.files.sources import is_users
from evolve.plugins import reference_to, resolve

FEW_NETWORKS = 200
"""The most networks for which building each one to count its cost does not delay a search."""
FUNCTIONS = ("build", "loss", "metrics")
"""The settings that name the user's functions. From Python they may be the functions themselves."""

_TARGET_NAMES = ("y_true", "labels_true", "target", "targets", "ground_truth")

Function = Callable[..., Any]


@dataclass(frozen=True)
class TargetFirst:
    """Calls a function that takes the targets before the outputs, as scikit-learn's metrics do."""

    func: Function

    def __call__(self, output: Any, target: Any) -> Any:
        return self.func(target, output)


class TensorSpace(NeuralSpace):
    """A space for a user's own task on tensors of any shape. It imports their functions lazily."""

    inputs = "tensors"

    def __init__(
        self, settings: ProblemSettings, data: DataInfo, given: Mapping[str, Any] = {}
    ) -> None:
        """Set up the space. `given` holds any `build`, `loss` or `metrics` passed as objects."""
        super().__init__(settings, data)
        self._given = {name: given.get(name) or getattr(settings, name) for name in FUNCTIONS}

    @property
    def builder(self) -> Function:
        return load_function("build", self._given["build"])

    @property
    def loss(self) -> Function:
        return _output_first(_instance(load_function("loss", self._given["loss"])))

    @property
    def scorers(self) -> dict[str, Function]:
        """The user's metric functions by name, each called as `metric(output, target)`."""
        given = self._given["metrics"]
        return {n: _output_first(_instance(load_function("metric", given[n]))) for n in given}

    def probes(self) -> list[Genome]:
        """Test-build varied genomes and return a few that work. Raises UsageError on a fault."""
        raise NotImplementedError


def name_of(given: Any) -> Any:
    """Return the name that the settings hold for a function, or for a mapping of them.

    The name contains `<` if importing it would not give the same object.
    """
    if isinstance(given, Mapping):
        return {name: name_of(function) for name, function in given.items()}
    if not callable(given):
        return given
    module, _, path = reference_to(given).partition(":")
    with suppress(AttributeError):
        if reduce(getattr, path.split("."), sys.modules.get(module)) is given:
            return f"{module}:{path}"
    return f"{module}:{path}" if "<" in path else f"{module}:<{path}>"


def importable(reference: str) -> bool:
    """Tell whether another process can import the object with this name."""
    return not reference.startswith(("__main__:", "functools:")) and "<" not in reference


def load_function(what: str, given: str | Function) -> Function:
    """Return the function itself, or import the one that the string names."""
    if not isinstance(given, str):
        return given
    if not importable(given):
        key = "metrics" if what == "metric" else what
        raise UsageError(
            f"The {what} {given} was given from Python, and cannot be imported by name. Give it "
            f"again as {key}=... to evolve.search, evolve.retrain or evolve.export, or name it "
            f"as module:attribute: evolve retrain --set {key}=..., evolve export --build."
        )
    with users_fault(f"Importing {given}"):
        function: Function = resolve(what, given, {})
    if not callable(function):
        raise UsageError(f"The {what} {given} is a {type(function).__name__}. Name a function.")
    return function


@contextmanager
def users_fault(doing: str, function: object = None) -> Iterator[None]:
    """Turn an exception into a UsageError that quotes the user's line, or `function`'s first."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        lines = [
            _line(frame.f_code.co_filename, number)
            for frame, number in traceback.walk_tb(error.__traceback__)
            if _is_own(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
        ]
        where = lines[-1] if lines else definition(function)
        raise UsageError(f"{doing} raised {type(error).__name__}: {error}{where}") from error


def definition(function: object) -> str:
    """Return the line where the user defined a function or class, or else an empty string."""
    function = getattr(function, "func", function)
    named: Any = function if hasattr(function, "__qualname__") else type(function)
    with suppress(OSError, TypeError):
        if _is_own(named.__module__, file := inspect.getfile(named)):
            return _line(file, inspect.getsourcelines(named)[1])
    return ""


def _is_own(module: str | None, file: str) -> bool:
    return not file.startswith("<frozen") and is_users(module or "", os.path.abspath(file))


def _line(file: str, number: int) -> str:
    source = traceback.FrameSummary(file, number, "").line
    return f"\n  {file}, line {number}" + f": {source}" * bool(source)


def _output_first(function: Function) -> Function:
    """Adapt a loss or metric whose first parameter is named like the targets, such as `y_true`."""
    try:
        first = next(iter(inspect.signature(function).parameters), None)
    except (TypeError, ValueError):  # a built-in function may have no signature
        return function
    return TargetFirst(function) if first in _TARGET_NAMES else function


def _instance(function: Function) -> Function:
    """Instantiate a class such as torch.nn:L1Loss, which is all that a config file can name."""
    with users_fault(f"Creating {reference_to(function)}", function):
        return function() if isinstance(function, type) else function
