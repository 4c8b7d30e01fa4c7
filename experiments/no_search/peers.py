"""Other tuners on our space, through our trainer. Syne Tune needs `pip install syne-tune`.

A trial climbs rungs of 1, 3, 9 and 27 units of training, each going on from the last with its
optimiser and ending on a decayed rate. So the tuner is told fair scores, and loses nothing at the
deadline.
"""

import math
from abc import abstractmethod
from datetime import datetime

import numpy as np
import optuna

from evolve.core import Budget
from evolve.core.genes import assemble
from evolve.strategies import Proposal, Strategy

RUNGS = (1, 3, 9, 27)
UNIT = 2000
"""Examples, in a run of 96 s. It grows as the square root of the time."""


class Peer(Strategy):
    continues = True

    def __init__(self, problem):
        super().__init__(problem)
        examples = UNIT * math.sqrt(self.settings.time / 96)
        self.unit = examples / problem.space.data.train_size
        self.handles, self.promoted, self.read = [], [], 0

    @abstractmethod
    def ask(self):
        """An admitted genome, and the tuner's own object for its trial."""

    @abstractmethod
    def goes_on(self, handle, units, metrics):
        """Tell the tuner a result, and say whether it wants more."""

    def propose(self, history, rng):
        if (left := self.settings.time - history.seconds - 0.5) < 1:
            return None
        for trial in history.complete[self.read :]:
            handle, rung = self.handles[trial.notes["handle"]], trial.notes["rung"]
            if self.goes_on(handle, RUNGS[rung], trial.metrics) and rung + 1 < len(RUNGS):
                self.promoted.append(trial)
        self.read = len(history.complete)
        if self.promoted:
            trial = self.promoted.pop(0)
            rung = trial.notes["rung"] + 1
            budget = Budget((RUNGS[rung] - RUNGS[rung - 1]) * self.unit, left)
            notes = {**trial.notes, "rung": rung}
            return Proposal(trial.genome, continues=trial.id, budget=budget, notes=notes)
        genome, handle = self.ask()
        self.handles.append(handle)
        notes = {"handle": len(self.handles) - 1, "rung": 0}
        return Proposal(genome, budget=Budget(self.unit, left), notes=notes)

    def donors(self, history):
        return [trial.id for trial in [*self.promoted, *history.complete[self.read :]]]


class TpeHyperband(Peer):
    """Optuna prunes by one objective only, so it seeks accuracy. Its front is of all its trials."""

    def __init__(self, problem):
        super().__init__(problem)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(
            study_name="peer",
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=self.settings.seed, constant_liar=True),
            pruner=optuna.pruners.HyperbandPruner(1, RUNGS[-1], 3),
        )

    def ask(self):
        while True:
            trial = self.study.ask()

            def suggest(gene, trial=trial):
                if gene.ordered:
                    return gene.levels[trial.suggest_int(gene.name, 0, len(gene.levels) - 1)]
                return trial.suggest_categorical(gene.name, gene.levels)

            if self.problem.admits(genome := assemble(self.problem.genes, suggest)):
                return genome, trial
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)

    def goes_on(self, handle, units, metrics):
        handle.report(metrics["valid_acc"], units)
        if units == RUNGS[-1]:
            self.study.tell(handle, metrics["valid_acc"])
        elif handle.should_prune():
            self.study.tell(handle, state=optuna.trial.TrialState.PRUNED)
        else:
            return True
        return False


class MoAsha(Peer):
    """It draws genomes at random, and promotes by non-dominated sorting."""

    def __init__(self, problem):
        from syne_tune.config_space import choice
        from syne_tune.optimizer.schedulers.multiobjective.moasha import MOASHA

        super().__init__(problem)
        np.random.seed(self.settings.seed)
        places = {gene.name: choice(list(range(len(gene.levels)))) for gene in problem.genes}
        self.scheduler = MOASHA(places, ["error", "flops"], time_attr="units", max_t=RUNGS[-1])

    def ask(self):
        from syne_tune.backend.trial_status import Trial

        while True:
            config = self.scheduler.suggest().config
            genome = assemble(self.problem.genes, lambda g, c=config: g.levels[c[g.name]])
            if self.problem.admits(genome):
                trial = Trial(len(self.handles), config, datetime.now())
                self.scheduler.on_trial_add(trial)
                return genome, trial

    def goes_on(self, handle, units, metrics):
        result = {"units": units, "error": 100 - metrics["valid_acc"], "flops": metrics["flops"]}
        return self.scheduler.on_trial_result(handle, result) == "CONTINUE"
