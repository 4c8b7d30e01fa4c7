"""Plots the Pareto front, search progress, learning curves and gene importance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from evolve.core.objectives import Array, Objective, front_of, losses
from evolve.core.trial import Trial
from evolve.errors import UsageError, unknown
from evolve.reporting import comparison
from evolve.reporting.figures.paper import COLOURS, DASHES, label
from evolve.reporting.html.importance import importance as gene_shares
from evolve.runs.groups import Group
from evolve.runs.run import Run

_MOST_CURVES, _MOST_BARS = 300, 10
_TIME_UNITS = ((3600, "h"), (60, "min"))


def front(axes: Axes, groups: Sequence[Group], metric: str | None = None) -> None:
    """Plot each group's Pareto front: the first objective against `metric`, or the second."""
    score, *others = comparison.shared_scale(groups).objectives
    if not others:
        raise UsageError("A front needs two objectives. Use --kind progress.")
    costs = {objective.name: objective for objective in others}
    if metric is not None and metric not in costs:
        raise unknown("second objective", metric, costs)
    cost = costs[metric] if metric else others[0]
    lines = []
    for number, group in enumerate(groups):
        fronts = [_attained(run, cost, score) for run in group.runs]
        found = comparison.band(fronts)
        signed = comparison.Band(cost.loss(1) * found.x, *(score.loss(1) * y for y in found[1:]))
        lines.append(_draw_band(axes, signed, number))
        x, y = np.hstack(fronts)
        alone = len(fronts) == 1
        marks = {"s": 10 if alone else 4, "alpha": 1 if alone else 0.5, "zorder": 3}
        _scatter(axes, cost.loss(1) * x, score.loss(1) * y, color=lines[-1].get_color(), **marks)
    if len(groups) == len(groups[0].runs) == 1:
        ranked = [trial for trial in groups[0].runs[0].trials if trial.ranked]
        x, y = np.array([[t.metrics[o.name] for t in ranked] for o in (cost, score)])
        _scatter(axes, x, y, s=5, color="0.7")
    if 0 < 30 * axes.dataLim.x0 < axes.dataLim.x1:
        axes.set_xscale("log")
    if cost.name in ("flops", "params"):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel=label(cost.name), ylabel=label(score.name))
    _legend(axes, lines, groups)


def _attained(run: Run, cost: Objective, score: Objective) -> tuple[Array, Array]:
    points = losses(front_of(run.trials, (cost, score)), (cost, score))
    x, y = points[points[:, 0].argsort()].T
    return x, y


def _scatter(axes: Axes, x: Array, y: Array, **look: Any) -> None:
    axes.scatter(x, y, linewidths=0, **look)


def progress(axes: Axes, groups: Sequence[Group], against: str = "trials") -> None:
    """Plot each group's hypervolume (or best score so far) against trials, time or compute."""
    clock = "seconds" if against == "time" else against
    if clock not in comparison.CLOCKS:
        raise unknown("clock", against, ("trials", "time", "compute"))
    scale = comparison.shared_scale(groups)
    bands = [
        comparison.band([comparison.progress(run, scale, clock) for run in group.runs])
        for group in groups
    ]
    longest = 0 if clock == "trials" else max(found.x[-1] for found in bands)
    size, unit = next((pair for pair in _TIME_UNITS if longest > 2 * pair[0]), (1, "s"))
    lines = [_draw_band(axes, b._replace(x=b.x / size), number) for number, b in enumerate(bands)]
    first, *others = scale.objectives
    axes.set_xlim(left=0)
    axes.set_xlabel(against if clock == "trials" else f"{against} ({unit})")
    axes.set_ylabel("hypervolume" if others else label(f"best {first.name}"))
    if clock == "trials":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if not others:
        _spread(axes)
    _legend(axes, lines, groups)


def _draw_band(axes: Axes, band: comparison.Band, number: int) -> Any:
    colour, dashes = COLOURS[number % len(COLOURS)], DASHES[number % len(DASHES)]
    axes.fill_between(band.x, band.low, band.high, step="post", color=colour, alpha=0.18, lw=0)
    return axes.step(band.x, band.median, where="post", color=colour, linestyle=dashes)[0]


def _legend(axes: Axes, lines: Sequence[Any], groups: Sequence[Group]) -> None:
    if len(groups) > 1 or len(groups[0].runs) > 1:
        seeds = (f" ({len(group.runs)} seeds)" * (len(group.runs) > 1) for group in groups)
        axes.legend(lines, [label(g.name) + more for g, more in zip(groups, seeds, strict=True)])


def _spread(axes: Axes) -> None:
    if 0 < 30 * axes.dataLim.y0 < axes.dataLim.y1:
        axes.set_yscale("log")


def curves(axes: Axes, run: Run, metric: str | None = None, trial: int | None = None) -> None:
    """Plot learning curves, highlighting those of the Pareto front or of `trial`'s lineage."""
    name = metric or run.objectives[0].name
    reported = [each for each in run.trials if name in each.curves and not each.guide]
    if not reported:
        known = ", ".join(dict.fromkeys(n for each in run.trials for n in each.curves))
        hint = f"Give --metric one of: {known}." if known else "Choose another --kind."
        raise UsageError(f"No trial of {run.location} has a curve of {name}. {hint}")
    stressed = {t.id for t in (run.front if trial is None else run.schedule(trial))}
    rest = [each for each in reported if each.id not in stressed]
    for trials, title, colour, width in (
        (rest[:: 1 + len(rest) // _MOST_CURVES], "others", "0.8", 0.5),
        ([each for each in reported if each.id in stressed], _title(run, trial), COLOURS[0], 1.0),
    ):
        if paths := [_path(each, name) for each in trials]:
            axes.add_collection(LineCollection(paths, colors=colour, lw=width, label=title))
            ends = np.array([path[-1] for path in paths])
            _scatter(axes, ends[:, 0], ends[:, 1], color=colour, s=5 * width, zorder=2)
    axes.autoscale()
    inherits = any(each.prior_epochs for each in reported)
    axes.set_xlabel("lineage_epochs" if inherits else "epoch" if run.data else "report")
    axes.set_ylabel(label(name))
    _spread(axes)
    axes.legend()


def _title(run: Run, trial: int | None) -> str:
    if trial is None:
        return "front" if len(run.objectives) > 1 else "best"
    return f"trial {trial}" + " and its donors" * (run.trials[trial].donor is not None)


def _path(trial: Trial, name: str) -> Array:
    values = np.array(trial.curves[name], dtype=float)
    # Only the last report comes after a part of an epoch.
    pace = math.ceil(trial.epochs) / len(values) or 1
    along = np.minimum(pace * np.arange(1, len(values) + 1), trial.epochs or math.inf)
    return np.column_stack([trial.prior_epochs + along, values])


def importance(axes: Axes, run: Run, metric: str | None = None) -> None:
    """Draw a bar for each of the genes that a metric depends on most."""
    name = metric or run.objectives[0].name
    genes = list(dict.fromkeys(gene for trial in run.trials for gene in trial.genome))
    if (found := gene_shares(run.trials, name, genes, _is_maximized(run, name))) is None:
        raise UsageError(
            f"Gene importance needs 12 finished trials among which the genes and {name} vary. "
            "Run more trials, or choose another --metric."
        )
    positions, shares = zip(*found["genes"][:_MOST_BARS], strict=True)
    names = [label([*genes, "lineage_epochs"][position]) for position in positions]
    axes.barh(range(len(names)), shares, 0.65, color=COLOURS[0], tick_label=names)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    explained = f"{found['explained']:.0%} of {label(name)} explained"
    unsure = "; the ranking is unsure" if found["doubt"] else ""
    axes.set_xlabel(f"added error without the gene\n({explained}{unsure})")


def _is_maximized(run: Run, metric: str) -> bool:
    """Say whether a metric should rise, going by the run's objectives or else by its name."""
    try:
        objective = next((o for o in run.objectives if o.name == metric), None)
        return (objective or Objective.parse(metric)).maximize
    except UsageError:
        return False
