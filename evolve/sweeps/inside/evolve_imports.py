"""Calls a function once a module has been imported, without importing that module."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def when_imported(name: str, action: Callable[[Any], object]) -> Callable[[], None]:
    """Call `action(module)` now if the module is loaded, and otherwise right after its import.

    Returns a function that cancels the wait.
    """
    finder = _Finder(name, action)
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, finder)
    return finder.cancel


class _Finder:
    """An import hook that makes a module's usual loader call an action after the import."""

    def __init__(self, name: str, action: Callable[[Any], object]) -> None:
        self._name, self._action, self._searching = name, action, False

    def cancel(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        # A spec without a location is a mere folder, such as the `wandb` of earlier runs.
        if spec is not None and spec.has_location:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act
        return spec
