"""The `evolve retrain` command, which trains a search's best networks in full."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evolve.cli import flags
from evolve.cli.output import check_format, say, say_next, show, show_json, shown_progress

if TYPE_CHECKING:
    from evolve.runs.run import Run


@flags.takes(
    *(*flags.TRAINING, "set", *flags.WORKERS, *flags.DEVICES, "wandb"),
    out=flags.flag("DIR", "The new run's folder. By default, one inside RUN."),
)
def retrain(
    run: flags.RunArgument,
    trial: Annotated[
        list[int] | None,
        flags.flag("ID", "A trial to retrain. Repeatable. By default, the front and the best."),
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="How often to train each network.")
    ] = 1,
    onward: Annotated[
        bool, typer.Option("--onward", help="Start from the trials' weights, not from scratch.")
    ] = False,
    format: Annotated[str, flags.flag("FORMAT", "table (the default) or json.")] = "table",
    **settings: Any,
) -> None:
    """Retrain the Pareto front with the final recipe, and score it on the test split.

    If a swept trial inherited weights, its ancestors' configs are replayed in order. Repeat the
    command to continue after an interruption.
    """
    changes = flags.gather(settings)
    check_format(format, "table", "json")
    from evolve.reporting.retrained import summarise
    from evolve.runs.run import Run
    from evolve.workflows.retraining import retrain as retraining

    request = retraining.Request(trial or (), seeds, onward)
    with shown_progress() as displays:
        child = retraining.retrain(Run(run), changes, request, displays)
    if format == "json":
        show_json(summarise(child))
    else:
        show_retrained(child)


def show_retrained(run: Run) -> None:
    """Print a retraining run's scores beside those from the search, and what to type next."""
    from evolve.reporting.retrained import agreement_line, summarise, summary_table

    summary = summarise(run)
    if rows := summary["trials"]:
        say("")
        show(summary_table(rows, run.objectives[0].name))
        say(agreement_line(summary["agreement"]))
        if run.settings.retrain.test and "test_loss" not in rows[0]["mean"]:
            say("The data has no labelled test split, so these are validation scores only.")
    folder = shlex.quote(run.location)
    steps = {f"evolve leaderboard {folder} --all": "every training, by the ids above"}
    if run.best is not None:
        steps[f"evolve export {folder} --trial {run.best.id} --out model"] = "best by validation"
    say_next(steps)
