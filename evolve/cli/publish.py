"""The `evolve publish` command, which uploads a run to W&B."""

from __future__ import annotations

from evolve.cli import flags
from evolve.cli.output import say
from evolve.errors import UsageError


@flags.takes("wandb")
def publish(run: flags.RunArgument, **settings: str | None) -> None:
    """Upload a run's trials and leaderboard to W&B, skipping what is already there."""
    from evolve.reporting.wandb import publish as send
    from evolve.runs.run import Run

    opened = Run(run)
    project = opened.settings.wandb if settings["wandb"] is None else settings["wandb"]
    if project is None:
        raise UsageError("This run has no W&B project of its own. Add --wandb [ENTITY/]PROJECT.")
    finished = sum(trial.state != "running" for trial in opened.trials)
    send(opened, project, say)
    say(f"Published {finished} trials and the leaderboard to {project}, in the group {opened.id}.")
