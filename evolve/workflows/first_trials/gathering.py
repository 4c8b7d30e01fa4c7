"""Gathers what a new run starts with: genomes to try first, and the trials of `--from`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evolve.blobs import BlobStore
from evolve.core.genes import Genome
from evolve.core.job import BlobError
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.files.secrets import without_passwords
from evolve.runs.run import Run
from evolve.settings.overrides import Overrides
from evolve.workflows.first_trials.genomes import seed_genomes
from evolve.workflows.first_trials.imported import ImportSource, imported_trials
from evolve.workflows.first_trials.optuna_studies import read_study
from evolve.workflows.planning.carried_settings import is_run
from evolve.workflows.planning.plan import Plan


@dataclass(frozen=True)
class Beginning:
    seeds: Sequence[Genome] = ()
    trials: Sequence[Trial] = ()
    store: BlobStore | None = None
    """The store that holds the imported trials' blobs."""
    facts: Mapping[str, Any] = field(default_factory=dict)

    def copied_to(self, store: BlobStore) -> Iterator[Trial]:
        """Copy each imported trial's blobs to `store`, and yield it (without them on failure)."""
        copied: set[str] = set()  # trials share their frozen weights
        for trial in self.trials:
            try:
                for blob in trial.blobs.values():
                    assert self.store is not None
                    if blob.name not in copied:
                        store.write(blob.name, self.store.get(blob))
                        copied.add(blob.name)
            except BlobError as error:
                logging.getLogger("evolve").warning(
                    "Trial %d is imported without its weights: %s.", trial.id, error
                )
                trial = replace(trial, blobs={})
            yield trial


Begin = Callable[[Plan, Overrides], Beginning]


def begin(plan: Plan, given: Overrides) -> Beginning:
    """Return the first genomes and the imported trials that the settings ask for."""
    seeds, name = seed_genomes(plan), given.values.get("from_run")
    if name is None:
        if plan.settings.guide_only:
            raise UsageError("guide_only is about the trials of --from. Give that, or remove it.")
        return Beginning(seeds)
    if not plan.strategy.takes_imports:
        raise UsageError(
            f"The strategy {plan.settings.strategy} cannot go on from another run's trials. "
            "Use --start-from, or another --strategy."
        )
    store, facts = None, {}
    if is_run(name):
        run = Run(name)
        source = ImportSource(run.full_location, run.trials, run.settings, run.data)
        store, facts = run.store, {"code": run.code}  # so that a later change of code is reported
    else:
        source = ImportSource(without_passwords(name), read_study(name, plan.problem.objectives))
    trials = imported_trials(source, plan)
    known = {trial.key for trial in trials if not trial.guide}
    return Beginning([g for g in seeds if plan.problem.key(g) not in known], trials, store, facts)
