"""Decides which of the W&B runs that a script or function opens holds the trial's score."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from evolve.errors import EvolveError
from evolve.files.atomic import write_atomically
from evolve.sweeps.numbers import as_number

SETTLE = "Report the trial's score with evolve.log, which always counts."


class Standing(NamedTuple):
    """Traits that count against a W&B run being the trial's own. The lowest tuple wins."""

    disabled: bool = False
    outside: bool = False
    """Whether the script removed the sweep's run id from the environment."""
    rank: int = 0
    nested: bool = False
    """Whether the run was opened while another was open in its process or a parent process."""
    in_child: bool = False
    labelled: bool = False
    """Whether it has a name, group, job type, id or `reinit`, or ran beside a similar run."""


@dataclass(eq=False)
class WandbRun:
    """One W&B run that a trial's code opened, with the logged values that are held back."""

    id: str
    pid: int
    depth: int
    standing: Standing
    exit_code: int | None = None
    """The run's exit code, or None while it is open."""
    live: bool = False
    """Whether the run's values are passed to the trial as soon as they are logged."""
    objectives: set[str] = field(default_factory=set)
    """The names of the objectives that the run has logged."""
    held: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    summaries: dict[str, list[str]] = field(default_factory=dict)
    """The summaries that `define_metric` asked for, by a metric name that may end in `*`."""
    _totals: dict[str, dict[str, float]] = field(default_factory=dict)

    def with_summaries(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values plus their running summaries from `define_metric`, like `acc.max`."""
        found = dict(values)
        for pattern, kinds in self.summaries.items():
            for name in (n for n in values if n == pattern or fnmatchcase(n, pattern)):
                if (value := as_number(values[name])) is not None and not math.isnan(value):
                    totals = self._add(name, value)
                    found |= {f"{name}.{kind}": totals[kind] for kind in kinds if kind in totals}
        return found

    def _add(self, name: str, value: float) -> dict[str, float]:
        so_far = dict.fromkeys(("first", "min", "max"), value) | {"count": 0, "sum": 0}
        totals = self._totals.setdefault(name, so_far)
        count, total = totals["count"] + 1, totals["sum"] + value
        low, high = min(totals["min"], value), max(totals["max"], value)
        totals.update(count=count, sum=total, mean=total / count, min=low, max=high, last=value)
        return totals


class WandbRuns:
    """Tracks the W&B runs that a trial opens, and decides which one is the trial's own.

    That is certain only when the trial ends, but early stopping needs the values sooner. So a run's
    values are used at once only if its `Standing` equals that of the last trial's own run.
    """

    def __init__(self, memory: Path | None) -> None:
        """`memory` is a file in which a sweep's trials share their own run's `Standing`."""
        self.all: list[WandbRun] = []
        self._by_key: dict[str, WandbRun] = {}
        self._memory = memory
        self._expected: Standing | None = Standing()
        if memory is not None:
            with suppress(OSError, ValueError, TypeError):
                stored = json.loads(memory.read_text())
                self._expected = stored and Standing(*stored)

    def open(self, key: str, pid: int, rank: int, facts: Mapping[str, Any]) -> None:
        depth, disabled = facts["depth"], facts["disabled"]
        others = [r for r in self.all if r.exit_code is None and not r.standing.disabled]
        nested = any(run.pid == pid or run.depth < depth for run in others)
        standing = Standing(
            disabled, facts["outside"], rank, nested, facts["in_child"], facts["labelled"]
        )
        for earlier in self.all if facts["reopened"] else ():
            if earlier.standing == standing and earlier.exit_code is not None:
                earlier.pid, earlier.exit_code, self._by_key[key] = pid, None, earlier
                return
        for sibling in others:
            if sibling.standing[:5] == standing[:5] and sibling.pid != pid:
                sibling.standing = standing = standing._replace(labelled=True)
        self._by_key[key] = WandbRun(facts["id"], pid, depth, standing)
        self.all.append(self._by_key[key])

    def find(self, key: str) -> WandbRun | None:
        """Find a run by its key or, if another process has attached to it, by its W&B id."""
        attached = (run for run in self.all if run.id == key and run.exit_code is None)
        return self._by_key.get(key) or next(attached, None)

    def end_process(self, pid: int, exit_code: int) -> None:
        for run in self.all:
            if run.pid == pid and run.exit_code is None:
                run.exit_code = exit_code

    def is_live(self, run: WandbRun, rank: int) -> bool:
        """Return whether to pass on this run's values at once. `rank` is its current rank."""
        if not run.live:
            if rank > run.standing.rank:  # torch.distributed may start after wandb.init
                run.standing = run.standing._replace(rank=rank)
            taken = any(other.live and other.objectives for other in self.all)
            run.live = run.standing == self._expected and not (taken or run.held)
        return run.live

    def candidates(self) -> list[WandbRun]:
        """Return the runs that may still be the trial's own."""
        best = min((run.standing[:4] for run in self.all), default=None)
        return [run for run in self.all if run.standing[:4] == best]

    def own(self, scoring: Sequence[WandbRun]) -> list[WandbRun]:
        """Choose the trial's own runs, given the candidates that have logged its score.

        To W&B, runs that follow each other with no label are one run, so there may be several.
        """
        if not (rivals := scoring or self.candidates()):
            return []
        best = min(run.standing for run in rivals)
        peers = [run for run in rivals if run.standing[:5] == best[:5]]
        if not (best.in_child or best.labelled):
            # Several labelled runs are parts of the work. One, before any other, may be the whole.
            if not scoring or [r for r in peers if r.standing.labelled] != peers[:1]:
                return [run for run in self.all if run.standing == best]
        elif len(peers) == 1 or not scoring:
            return peers[:1]
        names = " and ".join(sorted(set().union(*(run.objectives for run in scoring))))
        raise EvolveError(
            f"{len(scoring)} W&B runs logged {names}, and which is the trial's own is not clear. "
            + SETTLE
        )

    def remember(self, own: Sequence[WandbRun]) -> bool:
        """Save the own run's `Standing` for later trials, and return whether it is unique."""
        standing = own[0].standing if own else None
        if sum(bool(run.objectives) for run in self.all if run.standing == standing) > 1:
            standing = None
        if self._memory is not None and standing != self._expected:
            with suppress(OSError):
                write_atomically(self._memory, json.dumps(standing).encode())
        return standing is not None
