"""Python runs this at the start of each of a script's processes. It waits for some imports."""

from __future__ import annotations

import atexit
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

# Imported now, since a script may replace sys.path before it imports wandb.
import evolve_argparse  # type: ignore[import-not-found]
import evolve_wandb  # type: ignore[import-not-found]
from evolve_channel import descend, send  # type: ignore[import-not-found]

_LISTENERS = {"wandb": (evolve_wandb, "sdk"), "argparse": (evolve_argparse, "ArgumentParser")}
"""For each module, its listener and an attribute that tells it from a user's of that name."""


class _Finder:
    """Finds nothing itself. It has a module's usual loader call `listen` when it is done."""

    _searching = False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name == "evolve":
            send("hello")  # it will call evolve.log, so what it prints is not counted as well
        if name not in _LISTENERS or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        # Without a location it is only the `wandb` folder that earlier runs left behind.
        if spec is not None and spec.has_location:
            execute = spec.loader.exec_module

            def execute_and_listen(module: Any) -> None:
                execute(module)
                listener, attribute = _LISTENERS[name]
                if hasattr(module, attribute):
                    listener.listen(module, send)

            spec.loader.exec_module = execute_and_listen
        return spec


def _run_the_hidden_one() -> None:
    """Run the `sitecustomize` that Python would have run without this one."""
    here = os.path.dirname(os.path.abspath(__file__))
    others = [path for path in sys.path if os.path.abspath(path) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


descend()
os.register_at_fork(after_in_child=descend)
atexit.register(send, "exit", 0)
if "argparse" in sys.modules:
    evolve_argparse.listen(sys.modules["argparse"], send)
sys.meta_path.insert(0, _Finder())
_run_the_hidden_one()
