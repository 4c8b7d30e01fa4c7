"""The one training loop."""

from __future__ import annotations

import math
from collections.abc import Callable

from evolve.core import Context
from evolve.errors import RunError
from evolve_trainers.engine import Engine
from evolve_trainers.schedule import Schedule


def fit(
    engine: Engine,
    schedule: Schedule,
    context: Context,
    seed: int,
    step: int,
    checkpoint: Callable[[int], None],
) -> float:
    """Train from `step` on, reporting each epoch, and return the epochs done in all.

    All chance is a function of `seed` and the step, so starting at a checkpoint's step gives the
    same weights as never having stopped.
    """
    task, recipe = engine.task, engine.recipe
    steps = task.steps_per_epoch(recipe)
    for epoch in range(step // steps, recipe.epochs):
        engine.begin_epoch(epoch / max(recipe.epochs - 1, 1))
        for batch in task.train_batches(recipe, mix(seed, -2 - epoch), skip=step % steps):
            if context.should_stop:
                return step / steps
            if context.checkpoint_due:
                checkpoint(step)
            engine.step(batch, schedule.lr(step), mix(seed, step))
            step += 1
        train_loss = engine.take_loss() / steps
        if not math.isfinite(train_loss):
            raise diverged(f"the training loss is {train_loss} in epoch {epoch + 1}")
        metrics = engine.validate(task.valid_batches(recipe))
        context.report({**metrics, "train_loss": train_loss})
    return recipe.epochs


def mix(seed: int, number: int) -> int:
    """A seed of its own for each number. torch's CPU generator reads only 32 bits."""
    return (seed + (number + 1) * 0x9E3779B1) % (1 << 32)


def diverged(sign: str) -> RunError:
    """The error that fails a trial whose numbers are no longer finite."""
    return RunError(f"diverged: {sign}; try a lower train.lr, or --max-weight")
