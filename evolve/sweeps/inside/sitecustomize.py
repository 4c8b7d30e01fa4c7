"""Python runs this at the start of each of a script's processes. It waits for `import wandb`."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

# Imported now, since a script may replace sys.path before it imports wandb.
from evolve_channel import send  # type: ignore[import-not-found]
from evolve_wandb import listen  # type: ignore[import-not-found]


class _Finder:
    """Finds nothing itself. It has the usual loader of `wandb` call `listen` when it is done."""

    _searching = False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name == "evolve":
            send("hello")  # it will call evolve.log, so what it prints is not counted as well
        if name != "wandb" or self._searching:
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
                if hasattr(module, "sdk"):
                    listen(module, send)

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


sys.meta_path.insert(0, _Finder())
_run_the_hidden_one()
