"""The `evolve plot` command, which draws figures of runs."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from evolve.cli import flags
from evolve.cli.saving import check_target, save
from evolve.errors import UsageError, missing_extra, unknown

_OPTIONS = {
    "front": ("metric",),
    "progress": ("against",),
    "curves": ("metric", "trial"),
    "importance": ("metric",),
    "network": ("trial",),
}


def plot(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs, or folders that --seeds filled.")
    ],
    out: Annotated[Path, flags.flag("FILE.svg|pdf|png", "The file to write.")],
    kind: Annotated[str | None, flags.flag("KIND", f"{', '.join(_OPTIONS)}.")] = None,
    against: Annotated[
        str | None, flags.flag("CLOCK", "The x axis: trials, time or compute.")
    ] = None,
    metric: Annotated[str | None, flags.flag("NAME", "The metric to show.")] = None,
    trial: Annotated[int | None, flags.flag("ID", "The trial to draw or highlight.")] = None,
    width: Annotated[
        float, typer.Option(metavar="INCHES", help="The figure's width.", min=2, max=20)
    ] = 3.3,
) -> None:
    """Draw a figure for a paper: by default one run's front, or several runs' progress."""
    target = check_target(out, "--out", ".pdf", ".svg", ".png")
    if kind is not None and kind not in _OPTIONS:
        raise unknown("kind", kind, _OPTIONS)
    if importlib.util.find_spec("matplotlib") is None:
        raise missing_extra("report", "evolve plot")
    from evolve.reporting.figures import charts
    from evolve.reporting.figures.network import network
    from evolve.reporting.figures.paper import figure_file
    from evolve.runs.groups import open_groups

    groups = open_groups(runs)
    first, *others = (run for group in groups for run in group.runs)
    kind = kind or ("progress" if others or against or len(first.objectives) < 2 else "front")
    given = {"against": against, "metric": metric, "trial": trial}
    given = {name: value for name, value in given.items() if value is not None}
    for name in sorted(given.keys() - _OPTIONS[kind]):
        raise UsageError(f"--{name} does nothing for --kind {kind}. Remove it, or change the kind.")
    compares = kind in ("front", "progress")
    if others and not compares:
        raise UsageError(f"--kind {kind} shows one run. Give one, such as {first.location}.")
    draw: Callable[..., Any] = network if kind == "network" else getattr(charts, kind)
    shown, format = groups if compares else first, target.suffix[1:].lower()
    save(target, figure_file(lambda axes: draw(axes, shown, **given), format, width))
