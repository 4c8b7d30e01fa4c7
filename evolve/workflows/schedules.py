"""Turns a swept trial's lineage into the schedule that a retraining replays."""

from __future__ import annotations

from evolve.core.trial import Trial
from evolve.runs.run import Run
from evolve.strategies.retraining import Stage, rescaled


def schedule_for(run: Run, trial: Trial, epochs: int | None) -> tuple[Stage, ...]:
    """Return a stage for each of the trial's ancestors and itself, or none if it has no ancestors.

    The trial's own values, such as a low learning rate, suit only weights that its ancestors have
    trained. With `epochs`, the stages share that many in all.
    """
    stages = list(run.settings.retrain.schedule_of(trial.id)) or [
        Stage(
            trial=member.id,
            genome=member.genome,
            epochs=member.epochs,
            budget=member.budget.epochs if member.budget else None,
            continues=member.start_mode == "continue",
        )
        for member in run.schedule(trial.id)
    ]
    if len(stages) == 1:
        return ()
    return tuple(stages if epochs is None else rescaled(stages, epochs))
