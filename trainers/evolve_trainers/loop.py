"""The one training loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from evolve.core import Context
from evolve.errors import RunError
from evolve_trainers.engine import Engine
from evolve_trainers.schedule import Schedule


@dataclass
class Progress:
    """How far the training of one fold has come. A checkpoint holds it as JSON."""

    inherited: float = 0.0
    step: int = 0
    epochs: list[dict[str, float]] = field(default_factory=list)
    """Each finished epoch's metrics."""


def fit(
    engine: Engine,
    schedule: Schedule,
    progress: Progress,
    seed: int,
    context: Context,
    checkpoint: Callable[[], None],
    report: Callable[[dict[str, float]], object],
) -> bool:
    """Train from `progress` on, reporting each epoch. Returns False if told to stop.

    All chance is a function of `seed` and the step, so starting at a checkpoint's step gives the
    same weights as never having stopped.
    """
    recipe, steps = engine.recipe, engine.task.steps_per_epoch(engine.recipe)
    for epoch in range(len(progress.epochs), recipe.epochs):
        valid_losses = [metrics["valid_loss"] for metrics in progress.epochs]
        engine.begin_epoch(epoch / max(recipe.epochs - 1, 1))
        for update in engine.updates(mix(seed, -2 - epoch), skip=progress.step % steps):
            stop, save = engine.group.any(context.should_stop, context.checkpoint_due)
            if stop:
                return False
            if save:
                checkpoint()
            engine.step(update, schedule.lr(progress.step, valid_losses), mix(seed, progress.step))
            progress.step += 1
        train_loss = engine.take_loss() / steps
        if not math.isfinite(train_loss):
            raise diverged(f"the training loss is {train_loss} in epoch {epoch + 1}")
        progress.epochs.append(engine.validate() | {"train_loss": train_loss})
        if epoch + 1 < recipe.epochs:
            engine.end_epoch()
        report(progress.epochs[-1])
    return True


def mix(seed: int, number: int) -> int:
    """A seed of its own for each number. torch's CPU generator reads only 32 bits."""
    return (seed + (number + 1) * 0x9E3779B1) % (1 << 32)


def diverged(sign: str) -> RunError:
    """The error that fails a trial whose numbers are no longer finite."""
    return RunError(f"diverged: {sign}; try a lower train.lr, or --max-weight")
