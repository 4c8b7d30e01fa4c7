"""Python runs this at the start of each of a script's processes, to seed it and listen to it."""

from __future__ import annotations

import atexit
import importlib.machinery
import importlib.util
import itertools
import os
import random
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# Imported now, since a script may replace sys.path before it imports wandb.
import evolve_argparse  # type: ignore[import-not-found]
import evolve_generators  # type: ignore[import-not-found]
import evolve_wandb  # type: ignore[import-not-found]
from evolve_channel import EXCHANGE, depth, descend, rank, send  # type: ignore[import-not-found]
from evolve_imports import when_imported  # type: ignore[import-not-found]


def _listen(name: str, listener: Any, attribute: str) -> None:
    """Start `listener` when the library `name` is imported, if the module has `attribute`."""
    when_imported(name, lambda module: hasattr(module, attribute) and listener.listen(module, send))


def _seed_generators(exchange: Path) -> None:
    """Seed this process like the same process of the donor, and unlike the trial's others."""
    for number in itertools.count():
        name = f"process-{depth()}-{rank()}-{number}"
        with suppress(FileExistsError):
            (exchange / name).touch(exist_ok=False)
            break
    seed = int(os.environ[evolve_generators.SEED])
    if name != "process-1-0-0":
        seed = random.Random(f"{seed} {name}").getrandbits(32)
    states = exchange / evolve_generators.DONOR_STATES
    own_seed = os.environ.get(evolve_generators.OWN_SEED)
    generators = evolve_generators.of_script = evolve_generators.Generators(
        seed, int(own_seed) if own_seed else None, states.read_text() if states.exists() else None
    )
    generators.seed()
    when_imported("evolve", lambda _: generators.watch())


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
_listen("argparse", evolve_argparse, "ArgumentParser")
_listen("wandb", evolve_wandb, "sdk")
# Such a script will call evolve.log, so what it prints is not counted as well.
when_imported("evolve", lambda _: send("hello"))
if evolve_generators.SEED in os.environ:
    with suppress(OSError):  # a process on another machine may not see the folder
        _seed_generators(Path(os.environ[EXCHANGE]))
_run_the_hidden_one()
