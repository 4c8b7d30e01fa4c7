"""`evolve leaderboard`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from evolve.cli import flags
from evolve.cli.output import check_format, say, show, show_json


def leaderboard(
    run: flags.RunArgument,
    format: Annotated[str, flags.flag("FORMAT", "table (the default), json or csv.")] = "table",
    all: Annotated[
        bool, typer.Option("--all", help="List running, pruned and failed trials too, by id.")
    ] = False,
    schedule: Annotated[
        bool, typer.Option("--schedule", help="List the trials whose training led to the best.")
    ] = False,
) -> None:
    """List a run's trials, best first. It works while the run is going."""
    check_format(format, "table", "json", "csv")
    from evolve.record.run import Run
    from evolve.reporting.rows import write_leaderboard_csv
    from evolve.reporting.table import trial_table

    opened = Run(run)
    rows = opened.leaderboard(all or schedule)
    if schedule:
        rows = [rows[trial.id] for trial in opened.schedule()]
    if format == "json":
        show_json(rows)
    elif format == "csv":
        write_leaderboard_csv(rows, sys.stdout)
    else:
        if rows:
            trials = [opened.trials[row["id"]] for row in rows]
            front = {trial.id for trial in opened.front}
            show(trial_table(trials, opened.objectives, front, opened.leaderboard(all=True)))
        hidden = 0 if schedule else len(opened.trials) - len(rows)
        more = f" --all adds {hidden} running, pruned or failed." if hidden else ""
        say(f"{len(rows)} trials, {len(opened.front)} on the front (*).{more}")
