"""Carries the state of the process that called `evolve.sweep` over to its workers."""

from __future__ import annotations

import importlib
import itertools
import logging
import os
import pickle
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import psutil

from evolve.errors import UsageError
from evolve.files import pickling
from evolve.sweeps import variables

importing: ContextVar[bool] = ContextVar("importing", default=False)
"""Whether the user's module is being imported for its functions, and must not start a sweep."""
_TORCH = {
    "default_dtype": ("get_default_dtype", "set_default_dtype", "torch.float32"),
    "matmul": ("get_float32_matmul_precision", "set_float32_matmul_precision", "highest"),
    "exact": ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms", "False"),
    "grad": ("is_grad_enabled", "set_grad_enabled", "True"),
}
"""Maps each global torch option to the names of its getter and setter, and to its default."""
_CUDNN = ("benchmark", "deterministic")
_DEVICES = ("cpu", "cuda", "xla", "mps")
_MOST_RECORDED = 200
_SET_INSIDE = "Set that inside the function, or bind it with functools.partial."


class Caller:
    """A snapshot of a swept function and its process's globals, for a worker to restore."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.warnings: list[str] = []
        self._function = pickling.dumps(function)
        self._host, self._argv = socket.gethostname(), list(sys.argv)
        initial = psutil.Process().environ()
        self._environment = {n: v for n, v in os.environ.items() if initial.get(n) != v}
        self._recursion_limit = sys.getrecursionlimit()
        self._log_level = logging.root.level if logging.root.handlers else None
        self._switches = pickling.dumps(dict(_torch_switches()))
        modules = variables.users_modules()
        code = getattr(getattr(function, "func", function), "__code__", None)
        self._imported_later = [name for name in (code.co_names if code else ()) if name in modules]
        self._used = variables.names_used(function, modules)
        self._digests: dict[str, str] = {}
        self._values: dict[str, bytes] = {}
        for name, module in modules.items():
            for key, value in variables.variables(name, module):
                with suppress(Exception):  # users' objects may raise anything when looked at
                    self._digests[key], plain = variables.fingerprint(value)
                    # Device names are not carried over, since each worker detects its own.
                    if isinstance(value, str) and value.partition(":")[0] in _DEVICES:
                        del self._digests[key]
                    elif plain:
                        self._values[key] = pickling.dumps(value)

    def restore(self, may_differ: bool) -> Callable[..., Any]:
        """Raise UsageError if a variable that the function uses differs here, unless it may."""
        # These come first, since a module may read them while it is imported.
        sys.argv = self._argv
        for name, value in self._environment.items():
            os.environ.setdefault(name, value)  # the worker's own values select its devices
        function: Callable[..., Any] = pickle.loads(self._function)
        sys.setrecursionlimit(max(self._recursion_limit, sys.getrecursionlimit()))
        if self._log_level is not None:
            logging.basicConfig(level=self._log_level)
        for name, value in pickle.loads(self._switches).items():
            _set_torch_switch(name, value)
        for name in self._imported_later:
            with suppress(ImportError):
                importlib.import_module(name)
        # So that pickle and multiprocessing find what the caller's script defines.
        script = getattr(getattr(function, "func", function), "__globals__", {})
        if script.get("__name__") == "__main__":
            vars(sys.modules["__main__"]).update({n: v for n, v in script.items() if n[:2] != "__"})
        self._restore_variables(may_differ)
        return function

    def _restore_variables(self, may_differ: bool) -> None:
        # On another machine a difference may be right: a path, or a count of devices.
        values = self._values if socket.gethostname() == self._host else {}
        lost = []
        for name in variables.differing(self._digests):
            if name in values:
                variables.assign(*variables.owner_of(name), pickle.loads(values[name]))
            else:
                lost.append(name)
        used = [name for name in lost if variables.owner_of(name)[1] in self._used]
        if used and not may_differ:
            raise UsageError(
                f"The function uses {_listed(used)}, which has another value in a worker, since a "
                f"worker imports modules afresh. {_SET_INSIDE} If that has no effect on the "
                "scores, set sweep.imports_may_differ=true."
            )
        if lost:
            self.warnings.append(
                f"A worker imports modules afresh, and the caller's {_listed(lost)} cannot be "
                f"carried over. {_SET_INSIDE}"
            )


def _torch_switches() -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each global torch option that is not at its default."""
    if (torch := sys.modules.get("torch")) is not None:
        for name, (getter, _, default) in _TORCH.items():
            if str(value := getattr(torch, getter)()) != default:
                yield name, value
        yield from ((name, True) for name in _CUDNN if getattr(torch.backends.cudnn, name))


def _set_torch_switch(name: str, value: Any) -> None:
    torch = importlib.import_module("torch")
    if name in _CUDNN:
        setattr(torch.backends.cudnn, name, value)
    else:
        getattr(torch, _TORCH[name][1])(value)


def recorded_variables(name: str, module: Any) -> dict[str, str]:
    """Hash the variables of a module, and of the user's modules that it imports, by name."""
    imported = {id(value) for value in vars(module).values()}
    others = {n: m for n, m in variables.users_modules().items() if id(m) in imported}
    digests: dict[str, str] = {}
    for key, value in itertools.chain(
        *itertools.starmap(variables.variables, ({name: module} | others).items())
    ):
        if not callable(value) and len(digests) < _MOST_RECORDED:
            with suppress(Exception):
                digests[key] = variables.fingerprint(value)[0]
    return digests


def lost_on_import(digests: dict[str, str]) -> list[str]:
    """Return a message naming the variables whose values differ from the recorded digests.

    A name that is missing altogether is left out, since the code that uses it will fail.
    """
    owners = {name: variables.owner_of(name) for name in variables.differing(digests)}
    lost = [name for name, (owner, key) in owners.items() if hasattr(owner, key)]
    return [f"When the sweep was started, {_listed(lost)} had another value."] if lost else []


def _listed(names: Iterable[str]) -> str:
    return ", ".join(name.replace(":", ".") for name in itertools.islice(names, 8))
