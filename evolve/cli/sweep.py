"""The `evolve sweep` command, which runs a W&B sweep file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evolve.cli import flags
from evolve.cli.output import say
from evolve.cli.search import run_seeds, run_to_the_end

if TYPE_CHECKING:
    from evolve.settings.overrides import Overrides

_SAMPLE = 10
_WHOLE_GRID = 1000


@flags.takes(
    *(
        "set",
        "objectives",
        "max_latency",
        "latency_runtime",
        "quantize",
        "strategy",
        "trials",
        "time",
        "start_from",
        "from_run",
        "models",
        *flags.TRAINING,
    ),
    *(*flags.WORKERS, *flags.DEVICES, "out", "blobs", "wandb"),
    space=flags.flag("NAME", "Sweep the built-in trainer on this space, instead of a script."),
    genome=flags.flag("GENOME", "The fixed architecture to train, with --space."),
)
def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A W&B sweep file.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print each trial's config and command as JSON.")
    ] = False,
    resume: flags.Resume = False,
    seeds: flags.Seeds = None,
    **settings: Any,
) -> None:
    """Tune the hyperparameters of a script, or of the built-in trainer."""
    overrides = flags.gather(settings)
    from evolve.files.yaml import read_yaml
    from evolve.settings.sweeps.file import read_sweep
    from evolve.workflows.planning.sweep import runnable

    read = read_sweep(read_yaml(file), file.parent, overrides)
    for warning in read.warnings:
        say(f"Warning: {warning}")
    if dry_run:
        read.check_settings()
        _dry_run(read.given)
    elif seeds:
        run_seeds(runnable(read, resume), resume, seeds)
    else:
        run_to_the_end(runnable(read, resume), resume)


def _dry_run(given: Overrides) -> None:
    from evolve.sweeps.command import variables_in
    from evolve.sweeps.space import SweepSpace
    from evolve.workflows.dispatch import make_plan
    from evolve.workflows.dry_run.sweep_preview import preview

    # The machine that will run the sweep may have devices and a cluster that this one lacks.
    plan = make_plan(given.add({"stream": "cpu", "executor": "inline", "ray_address": None}))
    settings, space = plan.settings, plan.workload.space
    for name in variables_in(settings.sweep.command or ()):
        if isinstance(space, SweepSpace) and name not in space.variables:
            say(f"Warning: the command reads the variable {name}, which is not set.")
    count = settings.trials
    if count is None and settings.strategy == "grid" and plan.problem.size() <= _WHOLE_GRID:
        count = _WHOLE_GRID
    elif count is None:
        count = _SAMPLE
        say(f"These are the first {count} trials. Give --trials for more.")
    for trial in preview(plan, count, given):
        print(json.dumps(trial))
