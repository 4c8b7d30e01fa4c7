"""Compute the learning rate for each step of a trial."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from evolve.settings.training import TrainSettings


@dataclass(frozen=True)
class Schedule:
    """A learning rate schedule: a linear warm-up, and then the recipe's decay.

    The rate never reaches 0, which would make XLA recompile.
    """

    recipe: TrainSettings
    peak: float
    steps: int
    warmup_steps: int
    hold: float = 0.0
    """The share of the steps after the warm-up that stay at the peak."""

    @classmethod
    def of(
        cls, recipe: TrainSettings, steps: int, start: str | None = None, hold: float = 0.0
    ) -> Schedule:
        """Make a trial's schedule. `start` is `inherit`, `continue`, or None for fresh weights.

        A child gets its own full schedule, with a warm-up that protects what it inherited.
        """
        if start == "inherit":
            warmup = max(recipe.warmup, recipe.child_warmup)
            return cls(
                recipe, recipe.lr * recipe.child_lr_scale, steps, round(warmup * steps), hold
            )
        return cls(recipe, recipe.lr, steps, 0 if start else round(recipe.warmup * steps), hold)

    def lr(self, step: float, valid_losses: Sequence[float] = ()) -> float:
        """Return the learning rate at `step`. Only `plateau` reads the epochs' `valid_losses`."""
        if step < self.warmup_steps:
            return self.peak * min(step + 1, self.warmup_steps) / self.warmup_steps
        recipe, done = self.recipe, (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        done = max(done - self.hold, 0) / (1 - self.hold or 1)
        match recipe.schedule:
            case "cosine":
                return self.peak * (1 + math.cos(math.pi * done)) / 2
            case "linear":
                return self.peak * (1 - done)
            case "step":
                return self.peak * recipe.lr_drop ** int(done * (recipe.lr_drops + 1))
            case "plateau":
                drops = min(_plateaus(valid_losses, recipe.patience), recipe.lr_drops)
                return self.peak * recipe.lr_drop**drops
        return self.peak


def _plateaus(losses: Sequence[float], patience: int) -> int:
    """Count how often `patience` epochs in a row have passed without a lower loss."""
    best, waited, count = math.inf, 0, 0
    for loss in losses:
        waited = 0 if loss < best else waited + 1
        best = min(best, loss)
        if waited == patience:
            waited, count = 0, count + 1
    return count
