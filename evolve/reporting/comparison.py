"""Compares several runs on one scale, with a median and quartiles over each group's seeds."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evolve.core.objectives import Array, Objective
from evolve.errors import UsageError
from evolve.reporting.hypervolume import Scale, hypervolume_curve
from evolve.runs.groups import Group
from evolve.runs.run import Run

CLOCKS = ("trials", "seconds", "compute")
_QUARTILES = (25, 50, 75)
_MOST_STEPS = 400


class Band(NamedTuple):
    """The median and quartiles of several curves, as steps that hold from one `x` to the next."""

    x: Array
    low: Array
    median: Array
    high: Array


def shared_objectives(runs: Sequence[Run]) -> list[Objective]:
    """List the objectives that every run has. Raises UsageError if there is none."""
    shared = [o for o in runs[0].objectives if all(o in run.objectives for run in runs)]
    if not shared:
        each = "; ".join(f"{run.location} has {listed(run.objectives)}" for run in runs)
        raise UsageError(f"These runs have no objective in common: {each}. Report each by itself.")
    return shared


def listed(objectives: Iterable[Objective]) -> str:
    return ", ".join(map(str, objectives))


def data_difference(runs: Sequence[Run]) -> str | None:
    """Say which two runs were scored on different data or tables, or return None."""
    for first, other in itertools.combinations(runs, 2):
        if len({_data_of(first), _data_of(other)} - {None}) > 1 or _tables_disagree(first, other):
            return f"{first.location} and {other.location} were scored on different data"
    return None


def check_same_data(runs: Sequence[Run]) -> None:
    """Raise UsageError if the runs' scores do not belong on one scale."""
    if difference := data_difference(runs):
        raise UsageError(
            f"{difference} or validation splits, so they share no scale. Give each by itself, or "
            "list them side by side with evolve leaderboard."
        )


def _data_of(run: Run) -> str | None:
    """Return a string that identifies a run's data, or None if only the user's code knows it."""
    kind, _, file = run.settings.space.partition(":")
    if kind == "table":
        return os.path.basename(file)
    return run.data.fingerprint if run.data else None


def _tables_disagree(first: Run, other: Run) -> bool:
    if not first.settings.space.startswith("table:"):
        return False
    rows = {trial.key: trial.metrics for trial in first.trials if trial.ranked}
    pairs = ((rows[t.key], t.metrics) for t in other.trials if t.ranked and t.key in rows)
    return any(one[name] != two[name] for one, two in pairs for name in one.keys() & two.keys())


def shared_scale(groups: Sequence[Group]) -> Scale:
    """Make one hypervolume scale for all runs. Raise UsageError if they cannot be compared."""
    runs = [run for group in groups for run in group.runs]
    check_same_data(runs)
    return _scale_of(runs)


def _scale_of(runs: Sequence[Run]) -> Scale:
    for run in runs:
        if not run.front:
            raise UsageError(f"{run.location} has no complete trial. Resume it, or leave it out.")
    return Scale.of((trial for run in runs for trial in run.trials), shared_objectives(runs))


def progress(run: Run, scale: Scale, clock: str) -> tuple[Array, Array]:
    """Return x and y of a run's hypervolume (or best score) against trials, seconds or compute."""
    finished = sorted((t for t in run.trials if t.state != "running"), key=lambda t: t.order)
    steps = hypervolume_curve(finished, scale)
    if clock == "compute":
        x = np.cumsum([trial.seconds for trial in finished])
    else:
        x = np.array([getattr(step, clock) for step in steps])
    y = np.array([step.hypervolume for step in steps])
    if len(scale.objectives) == 1:
        (aim,) = scale.objectives
        losses = [aim.loss(t.metrics[aim.name]) if t.ranked else np.inf for t in finished]
        y = aim.loss(1) * np.minimum.accumulate(losses)
    scored = np.logical_or.accumulate([trial.ranked for trial in finished])
    return x[scored], y[scored]


def band(curves: Sequence[tuple[Array, Array]]) -> Band:
    """Compute the quartiles of step curves, from the first x at which all of them have begun."""
    x = np.unique(np.concatenate([along for along, _ in curves]))
    x = x[x >= max(along[0] for along, _ in curves)]
    values = [y[np.searchsorted(along, x, "right") - 1] for along, y in curves]
    quartiles = np.percentile(values, _QUARTILES, axis=0)
    kept = np.union1d(np.flatnonzero(np.diff(quartiles).any(axis=0)) + 1, [0, len(x) - 1])
    kept = kept[np.unique(np.linspace(0, len(kept) - 1, _MOST_STEPS, dtype=int))]
    return Band(x[kept], *quartiles[:, kept])


def summaries(groups: Sequence[Group]) -> list[dict[str, Any]]:
    """Summarise each group of runs by quartiles of its trials, best score, compute and more.

    Runs on different data get no hypervolume.
    """
    runs = [run for group in groups for run in group.runs]
    scale = _scale_of(runs)
    if data_difference(runs):
        scale = Scale.of((trial for run in runs for trial in run.trials), scale.objectives[:1])
    rows = []
    for group in groups:
        check_same_data(group.runs)
        each = [_figures(run, scale) for run in group.runs]
        rows.append(
            {
                "run": group.name,
                "strategy": group.runs[0].settings.strategy,
                "seeds": len(group.runs),
                "figures": {name: _quartiles([one[name] for one in each]) for name in each[0]},
            }
        )
    return rows


def _figures(run: Run, scale: Scale) -> dict[str, float]:
    first = scale.objectives[0]
    best = min(run.front, key=lambda trial: first.loss(trial.metrics[first.name]))
    figures = {
        "trials": sum(trial.state != "running" and not trial.imported for trial in run.trials),
        f"best {first.name}": best.metrics[first.name],
        "lineage_epochs": best.lineage_epochs,
        "compute (s)": sum(trial.seconds for trial in run.trials),
    }
    if len(scale.objectives) > 1:
        figures["hypervolume"] = progress(run, scale, "trials")[1][-1]
    return figures


def _quartiles(values: Sequence[float]) -> dict[str, float]:
    return dict(
        zip(("q1", "median", "q3"), np.percentile(values, _QUARTILES).tolist(), strict=True)
    )
