"""Shows trials that hold Optuna params to a strategy, as genomes of the space inferred so far."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from optuna.distributions import BaseDistribution

from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.core.trial import Trial
from evolve.strategies.inferred.space import Params, StudySpace


class StudyView:
    """Converts a study's trials to one inferred space. When that changes, a new view is needed."""

    def __init__(self, space: StudySpace) -> None:
        self.space = space
        self.problem = Problem(space)
        self._finished: list[Trial] = []
        self._tried: set[str] = set()

    def shows(self, space: StudySpace) -> bool:
        """Return whether `space` has the same genes and ranges as this view's."""
        return space.genes == self.space.genes and space.distributions == self.space.distributions

    def add(
        self,
        trial: Trial,
        distributions: Mapping[str, BaseDistribution],
        suggested: Params | None = None,
    ) -> None:
        """Append a finished trial whose genome holds its params, unless they are out of range.

        `suggested` has the proposed values that the trial replaced by the nearest allowed ones.
        They would lead to the same result again, so the strategy learns that they did.
        """
        self.space.note_ranges(trial.genome, distributions)
        if (shown := self._converted(trial)) is None:
            return
        self._tried.add(shown.key)
        if suggested:
            shown = self._converted(replace(trial, genome={**trial.genome, **suggested})) or shown
        self._finished.append(replace(shown, order=len(self._finished)))

    def history(self, running: Iterable[Trial]) -> History:
        """Return the trials added so far and the `running` ones, as a strategy reads them."""
        pending = filter(None, map(self._converted, running))
        history = History(self.problem.objectives, [*self._finished, *pending])
        history.keys |= self._tried
        return history

    def _converted(self, trial: Trial) -> Trial | None:
        if not (values := self.space.values(trial.genome)):
            return None
        # What a trial never asked for cannot have mattered, so its outcome holds for any value.
        genome = self.problem.fill(values, np.random.default_rng(trial.id))
        metrics = {**self.space.cost(genome), **trial.metrics}
        return replace(trial, genome=genome, key=self.problem.key(genome), metrics=metrics)
