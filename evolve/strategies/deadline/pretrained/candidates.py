"""The pretrained networks that a search may try, and what has become of each so far."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from evolve.core.history import History
from evolve.core.trial import Trial
from evolve.core.variants import HasVariants, uncut
from evolve.strategies.deadline.pretrained.forecast import is_scored
from evolve.strategies.deadline.scheduler import Mask, Scheduler


class Candidates:
    """Lists every model at every resolution and depth. Each array has an entry for each."""

    def __init__(self, scheduler: Scheduler, space: HasVariants) -> None:
        problem, self._deadline, self.variant_of = (
            scheduler.problem,
            scheduler.deadline,
            space.variant_of,
        )
        self.genomes = [
            scheduler.completed(design, int(problem.flops(design)))
            for ladder in scheduler.space.ladders()
            for design in ladder
        ]
        self.keys = [problem.key(genome) for genome in self.genomes]
        self.variants = [space.variant_of(genome) for genome in self.genomes]
        self.models = np.array([variant.model for variant in self.variants])
        self.flops = np.array(list(map(problem.flops, self.genomes)))
        self.whole = np.array([uncut(space, genome) == genome for genome in self.genomes])
        """Whether each network has all its model's layers."""

    def counted(self, history: History) -> list[Trial]:
        """List the trials, less guides and those that an earlier deadline or run cut off."""
        return [
            trial
            for trial in history.trials.values()
            if is_scored(trial) or not (trial.imported or self._was_cut_off(trial))
        ]

    def of(self, trials: Iterable[Trial]) -> Mask:
        """Tell which networks are those of the trials."""
        keys = {trial.key for trial in trials}
        return np.array([key in keys for key in self.keys])

    def cuts_like(self, trials: Iterable[Trial]) -> Mask:
        """Tell which networks have the model and the resolution of one of the trials."""
        places = {self.variant_of(trial.genome)[:2] for trial in trials}
        return np.array([variant[:2] in places for variant in self.variants])

    def untried(self, history: History) -> Mask:
        return ~self.of(self.counted(history))

    def probed(self, history: History) -> Mask:
        """Tell which networks' model has been scored at their resolution, at any depth."""
        return self.cuts_like(filter(is_scored, history.finished))

    def working(self, history: History) -> Mask:
        """Tell which networks belong to a model that has been probed, and have not failed."""
        models = [self.variant_of(t.genome).model for t in history.finished if is_scored(t)]
        failed = self.of(trial for trial in self.counted(history) if trial.state == "failed")
        return np.asarray(np.isin(self.models, models) & ~failed)

    def _was_cut_off(self, trial: Trial) -> bool:
        return trial.state == "pruned" and trial.notes.get("deadline") != self._deadline
