"""The `evolve rerun` command, which runs one trial again for debugging."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from evolve.cli import flags
from evolve.cli.output import say, show
from evolve.errors import RunError


@flags.takes("stream", "cpus_per_trial", "dataset", "set")
def rerun(
    run: flags.RunArgument,
    trial: Annotated[int, typer.Argument(metavar="ID", help="The trial's id.")],
    **settings: Any,
) -> None:
    """Run one trial again, alone and with its output shown. The run is not changed."""
    changes = flags.gather(settings)
    from evolve.reporting.table import trial_table
    from evolve.runs.run import Run
    from evolve.workflows import rerun as workflow

    opened = Run(run)
    before = opened.trial(trial)
    say(f"Rerunning trial {trial} of {opened.location}. Its output follows.")
    try:
        after = workflow.rerun(opened, trial, changes)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    for warning in (*after.details.get("warnings", ()), *after.details.get("blob_errors", ())):
        say(warning)
    if after.state == "failed":
        raise RunError(
            f"Trial {trial} failed{' again' * (before.state == 'failed')}: {after.error}"
        )
    show(trial_table([after], opened.objectives))
    say(f"This time trial {trial} is {after.state}. The run keeps it as {opened.state(before)}.")
