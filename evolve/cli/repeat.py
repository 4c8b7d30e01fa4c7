"""The `evolve repeat` command, which reproduces a run."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any

import typer

from evolve.cli import flags
from evolve.cli.output import show_json
from evolve.cli.search import run_to_the_end


@flags.takes("out", "dataset", "seed", *flags.WORKERS)
def repeat(
    run: flags.RunArgument,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the run's hardware and versions as JSON.")
    ] = False,
    **settings: Any,
) -> None:
    """Start a new run with a stored run's settings, and say what has changed since it ran."""
    changes = flags.gather(settings)
    from evolve.runs.run import Run
    from evolve.workflows.repeating import as_before, beginning_of

    opened = Run(run)
    if dry_run:
        show_json({"provenance": opened.provenance})
    else:
        run_to_the_end(as_before(opened, changes), False, partial(beginning_of, opened))
