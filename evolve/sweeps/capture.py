"""Reads a script's metrics from the messages that it sends and the lines that it prints."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evolve.errors import EvolveError
from evolve.sweeps.metrics import Metrics
from evolve.sweeps.numbers import printed_texts
from evolve.sweeps.runs import SETTLE, WandbRun, WandbRuns
from evolve.sweeps.usage import Usage

_MAX_LINE_BYTES = 1 << 16


class Capture:
    """Passes to `Metrics` the values that belong to the trial, from all that its code logs.

    Those are what rank 0 gives evolve.log, and what the trial's own W&B run logs, or else what is
    printed. The rest is held back until the trial ends.
    """

    def __init__(self, metrics: Metrics, usage: Usage, trials: Path | None) -> None:
        """`trials` is the parent of the trial folders, or None if the code cannot use W&B."""
        self.metrics, self.usage = metrics, usage
        self.heard = False
        """Whether the script has been seen to use W&B or evolve.log."""
        self._runs = WandbRuns(trials and trials / ".own-run.json")
        self._own: list[WandbRun] = []
        self._direct: set[str] = set()
        """The objectives that were given to evolve.log. A W&B run's values for them are ignored."""
        self._ranks: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self._printed: list[dict[str, Any]] = []
        self._partial = {"channel": b"", "output": b""}

    def channel(self, chunk: bytes) -> None:
        """Parse the next bytes of the script's message file, which holds JSON lines."""
        *lines, self._partial["channel"] = (self._partial["channel"] + chunk).split(b"\n")
        for line in lines:
            with suppress(ValueError):  # a network file system may interleave two ranks' appends
                self.message(**json.loads(line))

    def message(
        self, kind: str, values: Any = None, run: str | None = None, rank: int = 0, pid: int = 0
    ) -> None:
        """Handle one message from the code. `run` is the key of its W&B run, if it has one."""
        self.heard |= kind not in ("parsed", "exit")
        if self.metrics.stopped:
            return
        if run is not None and kind == "open":
            self._runs.open(run, pid, rank, values)
        elif run is not None:
            found = self._runs.find(run)
            if found and kind == "log" and pid != found.pid and rank > found.standing.rank:
                self._ranks[rank].append(self._objectives(values))  # ranks that share one run
            elif found:
                self._of_run(found, kind, values, rank)
        elif kind == "exit":
            self._runs.end_process(pid, values)
        elif kind == "log" and rank:
            self._ranks[rank].append(self._objectives(values))
        elif kind == "log":
            self.log(values)
        elif not rank:
            self.usage.message(kind, values)

    def log(self, values: Mapping[str, Any]) -> bool:
        """Record values given to `evolve.log`, and return whether the trial should stop."""
        self._direct.update(self._objectives(values))
        return self.metrics.log(values)

    def output(self, chunk: bytes) -> None:
        """Parse the script's next printed bytes for metrics. An empty chunk marks the end."""
        *lines, rest = (self._partial["output"] + (chunk or b"\n")).split(b"\n")
        self._partial["output"] = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            texts = printed_texts(line.decode(errors="replace")) if b"=" in line else {}
            if not self.heard:
                self.metrics.log_printed(texts)
            elif wanted := {name: texts[name] for name in self.metrics.missing if name in texts}:
                self._printed.append(wanted)

    def release(self) -> None:
        """Record the values that were held back. Raise EvolveError if the score is ambiguous."""
        if self.metrics.stopped:
            return
        scoring = [run for run in self._runs.candidates() if run.objectives - self._direct]
        self._own = self._runs.own(scoring)
        if self._own and not self._runs.remember(self._own) and not self._direct:
            self.metrics.warnings.append(
                "Several W&B runs in a row logged the objective. As in W&B, the last value counts, "
                f"and none can be used to stop a trial early. {SETTLE}"
            )
        for run in self._own:
            for kind, values in run.held:
                self._take(kind, values)
        self._fill_in()

    def check_exit_code(self) -> None:
        """Raise EvolveError if the trial's own run was finished as a failure."""
        scored = [run for run in self._own if run.objectives]
        for run in (*scored[-1:], *self._own[-1:]):
            if run.exit_code:
                raise EvolveError(f"its W&B run was finished with exit_code={run.exit_code}")

    def _of_run(self, run: WandbRun, kind: str, values: Any, rank: int) -> None:
        if kind == "define":
            run.summaries |= values
        elif kind == "finish":
            run.exit_code = values if run.exit_code is None else run.exit_code
        else:
            values = run.with_summaries(values) if kind == "log" else values
            live = self._runs.is_live(run, rank)
            run.objectives.update(self._objectives(values))
            if live:
                self._take(kind, values)
            else:
                run.held.append((kind, self._objectives(values) if rank else values))

    def _take(self, kind: str, values: Mapping[str, Any]) -> None:
        values = {name: value for name, value in values.items() if name not in self._direct}
        if kind == "log":
            self.metrics.log(values)
        else:
            self.metrics.summarise(values)

    def _fill_in(self) -> None:
        """Take missing objectives from another rank's logs, or else from printed values."""
        others = [run for run in self._runs.all if run not in self._own]
        for run in others:
            if run.standing.rank and not (run.standing.disabled or run.standing.nested):
                self._ranks[run.standing.rank] += [values for _, values in run.held]
        for rank in sorted(self._ranks):
            for name in self._supply(self._ranks[rank]):
                self.metrics.warnings.append(f"Rank 0 did not log {name}, so rank {rank}'s counts.")
        for name in self.metrics.missing:
            if not self.metrics.stopped and any(name in run.objectives for run in others):
                raise EvolveError(f"{name} was not logged by the trial's own W&B run. {SETTLE}")
        self._supply(self._printed)

    def _supply(self, held: list[dict[str, Any]]) -> list[str]:
        missing = self.metrics.missing
        for values in held:
            self.metrics.log({name: values[name] for name in missing if name in values})
        return [name for name in missing if name not in self.metrics.missing]

    def _objectives(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in self.metrics.objectives if name in values}
