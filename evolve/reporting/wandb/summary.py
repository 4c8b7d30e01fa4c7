"""Logs the W&B run that summarises a whole search: its leaderboard, front and hypervolume."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import wandb

from evolve.reporting.hypervolume import Scale, hypervolume_curve
from evolve.reporting.rows import Row
from evolve.reporting.wandb.sent import Sent
from evolve.runs.run import Run

_SCALE_TRIALS = 10
_POINTS = 100
_TABLE_SECONDS = 20.0
_TABLE_SECONDS_PER_ROW = 0.05
"""The added wait between leaderboard uploads for each row, since W&B keeps every version."""
_FIRST = ("id", "state", "pareto", "metrics", "confirmed")
_LAST = ("genome", "details")


class Summary:
    """Logs a search's curves and leaderboard to its summary run, from where it last left off."""

    def __init__(self, run: Run, target: wandb.Run, sent: Sent) -> None:
        self._run = run
        self.target = target
        self.points, self.scale_trials = sent.points, sent.scale_trials
        if target.resumed:
            remembered: Any = target.summary
            self.points = remembered.get("trials", 0)
            self.scale_trials = remembered.get("hypervolume_scale_trials", 0)
        self.step = sent.step
        self._shown: list[dict[str, Any]] = []
        self._curves: dict[str, list[float | None]] = {}
        self._due = self._curves_due = 0.0
        target.define_metric("trials", hidden=True)
        target.define_metric("seconds", hidden=True)
        target.define_metric("hypervolume", step_metric="seconds")
        target.define_metric("best/*", step_metric="trials")

    def log_curves(self, settled: bool) -> None:
        """Log a point for each newly finished trial.

        What is logged cannot be rescaled, so points wait until enough trials have fixed a scale.
        """
        run = self._run
        finished = sorted((t for t in run.trials if t.state != "running"), key=lambda t: t.order)
        complete = [trial for trial in finished if trial.ranked]
        if not self.scale_trials and complete and (settled or len(complete) >= _SCALE_TRIALS):
            self.scale_trials = min(len(complete), _SCALE_TRIALS)
            self.target.summary["hypervolume_scale_trials"] = self.scale_trials
        own = sum(not trial.imported for trial in finished)
        if not (self.scale_trials and complete) or own <= self.points:
            return
        curve = hypervolume_curve(finished, Scale.of(complete[: self.scale_trials], run.objectives))
        best: dict[str, float] = {}
        for trial, step in zip(finished, curve, strict=True):
            for objective in run.objectives if trial.ranked else ():
                name, value = f"best/{objective.name}", trial.metrics[objective.name]
                best[name] = min(value, best.get(name, value), key=objective.loss)
            if step.trials > self.points:
                self._log(asdict(step) | best)
                self.points = step.trials

    def log_table(self, when_due: bool) -> None:
        """Log the leaderboard and the front, if they have changed."""
        if when_due and time.monotonic() < self._due:
            return
        rows = self._run.leaderboard(all=True)
        if rows != self._shown:
            self._log({"leaderboard": _table(leaderboard_columns(rows)), **self._front_plots()})
            self._shown = rows
            self._due = time.monotonic() + max(_TABLE_SECONDS, len(rows) * _TABLE_SECONDS_PER_ROW)

    def log_running(self) -> None:
        """Log the running trials' curves of the first objective, if they have changed."""
        name = self._run.objectives[0].name
        running = (trial for trial in self._run.trials if trial.state == "running")
        curves = {f"trial-{t.id}": t.curves[name] for t in running if name in t.curves}
        if not curves or curves == self._curves or time.monotonic() < self._curves_due:
            return
        # Counted from the end, so that the latest report is among them.
        reports = [range(len(c), 0, -1 - len(c) // _POINTS)[::-1] for c in curves.values()]
        values = [[c[n - 1] for n in ns] for c, ns in zip(curves.values(), reports, strict=True)]
        plot = wandb.plot.line_series(
            list(map(list, reports)), values, list(curves), f"Running trials: {name}", "report"
        )
        self._log({"running": plot})
        self._curves, self._curves_due = curves, time.monotonic() + _TABLE_SECONDS

    def _front_plots(self) -> dict[str, Any]:
        """Plot the front's first objective against each other one, or else against trial id."""
        front, plots = self._run.front, {}
        # A chart takes dots and brackets in a field's name for a path into the data.
        fields = {
            re.sub(r"[.\[\]]", "_", o.name): [trial.metrics[o.name] for trial in front]
            for o in self._run.objectives
        }
        first, *others = fields
        fields = {"trial/id": [trial.id for trial in front], **fields}
        for number, other in enumerate(others or ["trial/id"] if front else []):
            title = f"The front: {first} by {other}"
            plot = wandb.plot.scatter(_table(fields), other, first, title)
            plots["front" if number == 0 else f"front_{number + 1}"] = plot
        return plots

    def _log(self, values: dict[str, Any]) -> None:
        # A run that W&B has resumed counts on by itself, though its `step` starts by saying 0.
        self.target.log(values, step=None if self.target.resumed else self.step, commit=True)
        self.step += 1


def _table(columns: Mapping[str, Sequence[Any]]) -> wandb.Table:
    wandb.Table.MAX_ROWS = wandb.Table.MAX_ARTIFACT_ROWS  # or it shows only the first 10,000
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return wandb.Table(columns=list(columns), data=rows)


def leaderboard_columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """Flatten leaderboard rows to named columns, with `key.name` for entries of nested dicts.

    A metric goes by its bare name, unless another column has it.
    """
    keys = dict.fromkeys(key for row in rows for key in row)
    middle = [key for key in keys if key not in (*_FIRST, *_LAST)]
    columns = {}
    for key in (key for key in (*_FIRST, *middle, *_LAST) if key in keys):
        values = [row.get(key) for row in rows]
        if not any(isinstance(value, Mapping) for value in values):
            columns[key] = _of_one_type(values)
            continue
        groups = [value or {} for value in values]
        for name in dict.fromkeys(name for group in groups for name in group):
            bare = key == "metrics" and name and name.partition(".")[0] not in keys
            cells = [group.get(name) for group in groups]
            columns[name if bare else f"{key}.{name}"] = _of_one_type(cells)
    return columns


def _of_one_type(values: list[Any]) -> list[Any]:
    """Return the values, as text if their types are mixed, since W&B refuses such a column."""
    kinds = {type(value) for value in values if value is not None}
    if kinds <= {int, float} or kinds == {bool}:
        return values
    return [v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values]
