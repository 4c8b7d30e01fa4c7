"""Neural architecture search and hyperparameter sweeps with Lamarckian inheritance."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evolve.errors import EvolveError, RunError, UsageError
from evolve.plugins import LOAD_MODEL, load_reference
from evolve.version import __version__ as __version__

if TYPE_CHECKING:
    from evolve.api import export, load, optimize, rerun, retrain, search, sweep
    from evolve.runs.status import status
    from evolve.sweeps.reporting import inherit, log
    from evolve.workflows.steering import enqueue, stop

__all__ = [
    "EvolveError",
    "RunError",
    "UsageError",
    "enqueue",
    "export",
    "inherit",
    "load",
    "load_model",
    "log",
    "optimize",
    "rerun",
    "retrain",
    "search",
    "status",
    "stop",
    "sweep",
]

# Resolved on first use, so that `import evolve` and `evolve --help` stay instant.
_LAZY = {
    "enqueue": "evolve.workflows.steering:enqueue",
    "export": "evolve.api:export",
    "inherit": "evolve.sweeps.reporting:inherit",
    "load": "evolve.api:load",
    "load_model": LOAD_MODEL,
    "log": "evolve.sweeps.reporting:log",
    "optimize": "evolve.api:optimize",
    "rerun": "evolve.api:rerun",
    "retrain": "evolve.api:retrain",
    "search": "evolve.api:search",
    "status": "evolve.runs.status:status",
    "stop": "evolve.workflows.steering:stop",
    "sweep": "evolve.api:sweep",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return load_reference(_LAZY[name])
    raise AttributeError(f"module 'evolve' has no attribute {name!r}")
