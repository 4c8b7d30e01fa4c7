"""`evolve.inherit`, and how a trial's weights get to and from the user's code."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from evolve.files.atomic import write_atomically
from evolve.plugins import TRACKED_MODEL, load_reference
from evolve.sweeps.inside.evolve_channel import rank
from evolve.sweeps.reporting import running_trial

WEIGHTS = "weights"
"""The blob of a trial's first model. Further ones are `weights-1` and so on."""
SUFFIX = ".safetensors"
COSTS = ("flops", "params")
TRANSFER = "transfer"
"""Among the details of every trial that called `inherit`."""
VARIABLE = "EVOLVE_WEIGHTS"
"""Names the folder of a script's Exchange."""


def inherit(model: Any, example: Any) -> float:
    """Start a fresh model from an earlier trial's weights, in place, and return the share taken.

    `example` is one batch of inputs: a tensor, a tuple of arguments or a dict of keywords. The
    trial records the model's `flops` and `params`, and stores its weights when it ends. Outside a
    sweep this does nothing, and returns 0.
    """
    if trial := running_trial():
        return trial.inherit(model, example)
    if folder := os.environ.get(VARIABLE):
        return _script(folder, os.getpid())(model, example)
    return 0.0


@dataclass
class Summary:
    """What the record says of the first model that a trial gave to `inherit`."""

    share: float
    cost: dict[str, int]
    details: dict[str, Any]
    warnings: list[str] = field(default_factory=list)


class Models:
    """A trial's models. Each inherits from the one that had its place in the donor's calls."""

    def __init__(self, fetch: Callable[[str], bytes | None]) -> None:
        self._fetch = fetch
        self._models: dict[str, Any] = {}
        self.summary: Summary | None = None

    def inherit(self, model: Any, example: Any) -> float:
        name = f"{WEIGHTS}-{len(self._models)}" if self._models else WEIGHTS
        tracked = load_reference(TRACKED_MODEL)(model, example)
        summary: Summary = tracked.start_from(self._fetch(name))
        self._models[name], self.summary = tracked, self.summary or summary
        return summary.share

    def blobs(self) -> Iterator[tuple[str, bytes]]:
        """Their weights as they are now."""
        for name, model in self._models.items():
            try:
                yield name, model.pack()
            except ValueError as fault:
                assert self.summary is not None
                self.summary.warnings.append(f"A model's weights were not stored: {fault}.")


class Exchange:
    """The folder in which a script finds its donor's weights, and leaves its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._summary = folder, folder / "summary.json"

    def offer(self, name: str, content: bytes) -> None:
        (self._folder / f"{name}.donor").write_bytes(content)

    def offered(self, name: str) -> bytes | None:
        path = self._folder / f"{name}.donor"
        return path.read_bytes() if path.exists() else None

    def note(self, models: Models) -> None:
        assert models.summary is not None
        write_atomically(self._summary, json.dumps(asdict(models.summary)).encode())

    def leave(self, models: Models) -> None:
        for name, content in models.blobs():
            write_atomically(self._folder / f"{name}.trained", content)
        if models.summary is not None:
            self.note(models)

    def summary(self) -> Summary | None:
        return Summary(**json.loads(self._summary.read_text())) if self._summary.exists() else None

    def blobs(self) -> Iterator[tuple[str, bytes]]:
        return ((path.stem, path.read_bytes()) for path in sorted(self._folder.glob("*.trained")))


@cache
def _script(folder: str, process: int) -> Callable[[Any, Any], float]:
    """`inherit` for one of a script's processes. A forked one has models of its own."""
    exchange = Exchange(Path(folder))
    models, first = Models(exchange.offered), rank() == 0
    if first:  # atexit would not run in a process that multiprocessing forked
        Finalize(None, exchange.leave, (models,), exitpriority=0)

    def inherit_and_note(model: Any, example: Any) -> float:
        share = models.inherit(model, example)
        if first:
            exchange.note(models)  # now, for a script that is stopped early leaves nothing
        return share

    return inherit_and_note
