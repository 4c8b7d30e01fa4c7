"""Converts trials to the report's data: leaderboard rows, curves, times and failures."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evolve.core.objectives import Objective, front_of
from evolve.core.trial import Trial
from evolve.reporting.html.values import cell, number, text
from evolve.reporting.table import origin
from evolve.runs.run import Run

_MAX_CURVES = 12
_ALL_POINTS = 300_000
"""How many points all curves may have together, since a script may log every step."""
_FEWEST_POINTS, _MOST_POINTS = 8, 200
_AS_THEY_ARE = (
    *("id", "generation", "parents", "donor", "inherited", "epochs", "lineage_epochs"),
    *("teacher", "seconds", "attempts"),
)
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+(\.\d+)?(e[-+]?\d+)?")


@dataclass(frozen=True)
class Columns:
    """The names of the report's metrics, genes and curves, in the order that trials list them."""

    metrics: list[str]
    genes: list[str]
    curves: list[str]
    points: int
    """The most points that one curve keeps."""

    @classmethod
    def of(cls, trials: Sequence[Trial], objectives: Sequence[Objective]) -> Columns:
        first = [objective.name for objective in objectives]
        metrics = dict.fromkeys([*first, *(name for trial in trials for name in trial.metrics)])
        genes = dict.fromkeys(name for trial in trials for name in trial.genome)
        counts = Counter(name for t in trials for name, c in t.curves.items() if len(c) > 1)
        curves = sorted(counts, key=lambda name: (name not in first, -counts[name]))[:_MAX_CURVES]
        share = _ALL_POINTS // max(1, sum(counts[name] for name in curves))
        points = min(max(share, _FEWEST_POINTS), _MOST_POINTS)
        return cls(list(metrics), list(genes), curves, points)


def trial_entries(
    run: Run, objectives: Sequence[Objective], columns: Columns
) -> list[dict[str, Any]]:
    """Return the report's data for each trial, marking the Pareto front of `objectives`."""
    front = {trial.id for trial in front_of(run.trials, objectives)}

    def metrics(values: Mapping[str, Any]) -> list[float | None]:
        return [number(values.get(name)) for name in columns.metrics]

    return [
        {name: row[name] for name in _AS_THEY_ARE}
        | {
            "state": "guide" if trial.guide else run.state(trial),
            "origin": origin(trial) or None,
            "pareto": trial.id in front,
            "metrics": metrics(row["metrics"]),
            "se": number(row.get("valid_acc_se")),
            "confirmed": metrics(row["confirmed"]) if row.get("confirmed") else None,
            "genes": [cell(trial.genome[n]) if n in trial.genome else None for n in columns.genes],
            "curves": [_thin(trial.curves.get(n, []), columns.points) for n in columns.curves],
            "stored": bool(row["blobs"]),
            "error": row["error"] and text(_fitting(row["error"], run)),
            "log": row["log_path"] and text(row["log_path"]),
            "rerun": row["rerun"] and text(row["rerun"]),
            "worker": row["worker"] and text(row["worker"]),
            "finished": trial.finished_at,
        }
        for trial, row in zip(run.trials, run.leaderboard(all=True), strict=True)
    ]


def _fitting(error: str, run: Run) -> str:
    """Remove an error's advice on --batch-size where that flag would change nothing."""
    ours = run.data is not None and not run.settings.trainer
    return error if ours else error.replace("a smaller --batch-size or fewer", "fewer", 1)


def _thin(curve: Sequence[float | None], points: int) -> list[float | None]:
    """Return a list of the curve's length and then at most `points` evenly spaced values."""
    length = len(curve)
    if length > points:
        curve = [curve[point * (length - 1) // (points - 1)] for point in range(points)]
    return [length, *(value and number(float(f"{value:.5g}")) for value in curve)]


def causes(trials: Sequence[Trial]) -> list[list[int]]:
    """Group trial ids by error, with failures before stopped trials and the commonest first.

    Errors that differ only in their numbers, such as the memory asked for, have one cause.
    """
    groups: dict[tuple[bool, str], list[int]] = {}
    for trial in trials:
        if trial.state == "failed" or trial.error:
            cause = _NUMBER.sub("#", trial.error or "")
            groups.setdefault((trial.state != "failed", cause), []).append(trial.id)
    return [groups[key] for key in sorted(groups, key=lambda key: (key[0], -len(groups[key])))]
