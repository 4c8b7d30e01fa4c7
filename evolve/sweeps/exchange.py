"""Passes weights between a trial and its script, which runs in a separate process."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from evolve.core.objectives import Objective
from evolve.files.atomic import write_atomically
from evolve.sweeps.inheritance import STATES, WEIGHTS, Blobs, Models, Summary, note_in, with_notes
from evolve.sweeps.inside import evolve_channel
from evolve.sweeps.inside.evolve_generators import DONOR_STATES, Generators
from evolve.sweeps.numbers import printed_texts
from evolve.sweeps.timing import OverLatencyLimit, Timing

_UNSEEDED = (
    "The script could not be seeded, so its split may differ from a donor's and it inherits "
    "nothing. Have its command add to PYTHONPATH and not replace it, and run Python without -I or "
    "-E."
)


class Exchange:
    """The folder in which a script finds its donor's weights, and leaves its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._summary = folder, folder / "summary.json"
        self._objectives, self._timing = folder / "objectives.json", folder / "timing.json"
        self._too_slow = folder / "too-slow"

    def set_objectives(self, objectives: Sequence[Objective]) -> None:
        """Tell the script which of its metrics are the score."""
        self._objectives.write_text(json.dumps([*map(str, objectives)]))

    def objectives(self) -> list[Objective]:
        """Read the run's objectives from the folder. The script calls this."""
        return [*map(Objective.parse, json.loads(self._objectives.read_text()))]

    def set_timing(self, timing: Timing | None) -> None:
        """Tell the script how to measure its model's latency, if it must."""
        if timing is not None:
            self._timing.write_text(timing.model_dump_json())

    def timing(self) -> Timing | None:
        """Read how to measure the model's latency. The script calls this."""
        path = self._timing
        return Timing.model_validate_json(path.read_text()) if path.exists() else None

    def check_latency(self, models: Models) -> None:
        """If the script's model is over the latency limit, have its trial stop the script."""
        try:
            if (timing := self.timing()) is not None and models.summary is not None:
                timing.check(models.summary.latency_ms)
        except OverLatencyLimit:
            self._too_slow.touch()

    def is_too_slow(self) -> bool:
        return self._too_slow.exists()

    def offer(self, name: str, content: bytes) -> None:
        """Give the script one of its donor's blobs."""
        (self._folder / f"{name}.donor").write_bytes(content)
        if name == WEIGHTS:
            (self._folder / DONOR_STATES).write_text(note_in(content, STATES))

    def offered(self, name: str) -> bytes | None:
        """Read one of the donor's blobs, or return None. The script calls this."""
        path = self._folder / f"{name}.donor"
        return path.read_bytes() if path.exists() else None

    def leave_summary(self, models: Models) -> None:
        """Write the inheritance summary of the script's first model, for the trial's record."""
        if models.summary is not None:
            write_atomically(self._summary, json.dumps(asdict(models.summary)).encode())

    def leave_weights(self, models: Models) -> None:
        """Write the weights of the script's models."""
        for name, content in models.blobs():
            write_atomically(self._folder / f"{name}.trained", content)
        self.leave_summary(models)

    def leave_states(self, generators: Generators, rank: int) -> None:
        """Write the states that one rank's random generators have recorded."""
        own = {key: state for key, state in generators.states.items() if key.startswith(f"{rank} ")}
        write_atomically(self._folder / f"{rank}.recorded", json.dumps(own).encode())

    def summary(self) -> Summary | None:
        """Return the summary that the script left, if it called `inherit`."""
        return Summary(**json.loads(self._summary.read_text())) if self._summary.exists() else None

    def blobs(self) -> Blobs:
        """Yield the blobs that the script left."""
        recorded = (json.loads(path.read_text()) for path in self._folder.glob("*.recorded"))
        states = {key: state for of_rank in recorded for key, state in of_rank.items()}
        paths = sorted(self._folder.glob("*.trained"))
        return with_notes(((path.stem, path.read_bytes()) for path in paths), {STATES: states})


@cache
def inherit_in_script(folder: str, process: int) -> Callable[[Any, Any], float]:
    """Create the `inherit` function for one of a script's processes, which tracks its models."""
    exchange, rank = Exchange(Path(folder)), evolve_channel.rank()
    # A script's start-up imports the modules of `inside` under their bare names.
    seeded = getattr(sys.modules.get("evolve_generators"), "of_script", None)
    generators = seeded or Generators(0)
    fetch = exchange.offered if seeded else lambda _: None
    models = Models(fetch, generators, exchange.objectives(), None if rank else exchange.timing())

    def hear(metrics: Mapping[str, Any]) -> None:
        if os.getpid() == process:
            models.hear(metrics)

    # atexit would not run in a process that multiprocessing forked.
    Finalize(None, exchange.leave_states, (generators, rank), exitpriority=0)
    if rank == 0:
        Finalize(None, exchange.leave_weights, (models,), exitpriority=0)
        _listen_to_metrics(hear)

    def inherit(model: Any, example: Any) -> float:
        share = models.inherit(model, example)
        if models.summary and not seeded and _UNSEEDED not in models.summary.warnings:
            models.summary.warnings.append(_UNSEEDED)
        if rank == 0:
            exchange.leave_summary(models)  # now, since a script stopped early writes nothing
            exchange.check_latency(models)
        return share

    return inherit


def _listen_to_metrics(hear: Callable[[Mapping[str, Any]], None]) -> None:
    """Call `hear` with what this process gives evolve.log or W&B, or else with what it prints."""
    logged: set[str] = set()
    write, unfinished = sys.stdout.write, ""

    def hear_logged(metrics: Mapping[str, Any]) -> None:
        logged.update(metrics)
        hear(metrics)

    def write_and_hear(text: str) -> int:
        nonlocal unfinished
        *lines, unfinished = (unfinished[-1000:] + text).split("\n")
        for line in lines:
            hear({name: value for name, value in printed_texts(line).items() if name not in logged})
        return write(text)

    for channel in {evolve_channel, sys.modules.get("evolve_channel", evolve_channel)}:
        channel.listeners.append(hear_logged)
    sys.stdout.write = write_and_hear  # type: ignore[method-assign]
