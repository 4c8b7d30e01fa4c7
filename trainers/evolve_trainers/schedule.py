"""The learning rate over a trial."""

from __future__ import annotations

import math
from dataclasses import dataclass

from evolve.settings.training import TrainSettings


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up and then a cosine decay. It never reaches 0, which XLA would recompile."""

    peak: float
    steps: int
    warmup_steps: int

    @classmethod
    def of(cls, recipe: TrainSettings, steps: int, inherited: bool) -> Schedule:
        """A child gets its own full schedule, with a warm-up that protects what it inherited."""
        if not inherited:
            return cls(recipe.lr, steps, round(recipe.warmup * steps))
        warmup = max(recipe.warmup, recipe.child_warmup)
        return cls(recipe.lr * recipe.child_lr_scale, steps, round(warmup * steps))

    def lr(self, step: int) -> float:
        """The rate for a step counted from 0."""
        if step < self.warmup_steps:
            return self.peak * (step + 1) / self.warmup_steps
        done = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return self.peak * (1 + math.cos(math.pi * done)) / 2
