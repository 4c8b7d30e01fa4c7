"""Defines the search space of a swept script or function."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from evolve.core.config import ProblemSettings
from evolve.core.genes import Genome, same_value
from evolve.core.job import BlobError, Context, Job, Start
from evolve.core.space import Space
from evolve.core.tensors import FEW_NETWORKS
from evolve.errors import UsageError
from evolve.files import pickling
from evolve.sweeps.caller import importing
from evolve.sweeps.command import variables_in
from evolve.sweeps.config import swept_run
from evolve.sweeps.credentials import REFERENCE, mark_secret_variables
from evolve.sweeps.inheritance import COSTS, WEIGHTS
from evolve.sweeps.networks import Networks, load_build
from evolve.sweeps.splits import chooses_split

NAME = "sweep"
CHECKPOINT = "checkpoint"
"""The name of the blob that holds a trial's checkpoint, for the trials that continue it."""
SECONDS = "seconds"
"""The name of a built-in objective, which is how long the script or function ran."""


class SweepSpace(Space):
    """The space of a sweep. Its genes are the sweep's parameters, which the settings declare."""

    objectives = (SECONDS,)
    trainer = "evolve.sweeps.script:ScriptTrainer"

    def __init__(self, settings: ProblemSettings, build: Any = None) -> None:
        """`build` is the model-building function, if it was passed as an object from Python."""
        super().__init__(settings)
        self._run = swept_run(settings)
        self._build = build or self._run.build
        self._pickled: bytes | None = None
        self.sweep = sweep = self._run.sweep
        if sweep.parameters is None:
            raise UsageError("A sweep starts from a sweep file. Run: evolve sweep FILE")
        if (self._run.build is None) != (sweep.example is None):
            raise UsageError(
                "A config's cost comes from its network and an input. Give evolve.sweep both "
                "build= and example=, or neither."
            )
        self.folder = Path(sweep.folder) if sweep.folder and sweep.command else None
        """The script's folder. Remote executors copy it to workers, and set EVOLVE_FOLDER."""
        names = [*variables_in(sweep.command or ()), *REFERENCE.findall(sweep.parameters)]
        self.variables = {name: os.environ[name] for name in names if name in os.environ}
        """The environment variables that the sweep reads. They may be secret, so are not stored."""
        mark_secret_variables(sweep.command or (), self.variables)

    def check_secrets(self) -> None:
        """Raise UsageError if a secret that the sweep file spelled out is not known here."""
        for name in REFERENCE.findall(f"{self.sweep.command} {self.sweep.parameters}"):
            if name not in self.variables:
                raise UsageError(
                    f"The sweep was given a secret, which the run does not store. Set {name} to "
                    "it, or start the sweep again as before, with --out RUN --resume."
                )

    def local_folder(self) -> Path | None:
        """Return the script's folder, or this worker's copy of it."""
        return self.folder and Path(os.environ.get("EVOLVE_FOLDER") or self.folder)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle `build` separately, so that a worker does not import its module too early."""
        build = self._build if self.settings.measures_latency else None
        later = pickling.dumps(build) if callable(build) and not self._run.retrain.sources else None
        return vars(self) | {"_build": None, "_networks": None, "_pickled": later or self._pickled}

    def builder(self) -> Callable[..., Any]:
        """Load the `build` function, in the process that made this space or in a worker."""
        if self._build is None and self._pickled is not None:
            token = importing.set(True)
            try:
                self._build = pickle.loads(self._pickled)
            finally:
                importing.reset(token)
        folder = str(self.local_folder() or self.sweep.folder or "")
        sweep = self.sweep.model_copy(update={"folder": folder})
        return load_build(self._build or self._run.build, sweep)

    @cached_property
    def _networks(self) -> Networks | None:
        if self._build is None or self._run.retrain.sources:
            return None
        genes = self.settings.declared_genes()
        return Networks(self.builder(), self.sweep, genes)

    def valid(self, genome: Genome) -> bool:
        return self._networks is None or self._networks.of(genome) is not None

    def canonical(self, genome: Genome) -> Any:
        if self._networks is None:
            return {}
        return network.signature if (network := self._networks.of(genome)) else genome

    def accounts_for(self) -> Collection[str]:
        return self._networks.structural if self._networks else ()

    def cost(self, genome: Genome) -> Mapping[str, float]:
        # A retraining reads the stored costs, since it may be unable to import `build`.
        for source in self._run.retrain.sources if self._run.build else ():
            if source.genome == genome:
                return {name: source.metrics[name] for name in COSTS if name in source.metrics}
        network = self._networks and self._networks.of(genome)
        return network.cost if network else {}

    def slow_to_cost(self) -> bool:
        return self._networks is not None and self._networks.builds() > FEW_NETWORKS

    @property
    def code_draws_split(self) -> bool:
        return True

    def split_genes(self) -> Collection[str]:
        return self._split_genes

    @cached_property
    def _split_genes(self) -> list[str]:
        return [p.gene.name for p in self.sweep.declared() if chooses_split(p)]

    def hands_on(self, blobs: Collection[str]) -> bool:
        return WEIGHTS in blobs

    def coverage(self, donor: Genome, child: Genome) -> float:
        """Estimate the share of weights that would transfer, from the share of equal genes."""
        names = self.accounts_for() or [*child]
        same = sum(same_value(donor.get(name), child.get(name)) for name in names)
        return (same + 1) / (len(names) + 1)


def runs_own_code(settings: ProblemSettings) -> bool:
    """Tell whether a run's trials are those of a swept script or function."""
    run = swept_run(settings)
    return run.space == NAME and run.trainer in (None, SweepSpace.trainer, "function")


def continued(job: Job) -> Start | None:
    """Return the job's start if it resumes another trial's checkpoint, and otherwise None."""
    return job.start if job.start and job.start.mode == "continue" else None


def donor_weights(job: Job, context: Context, name: str) -> bytes | None:
    """Return one of the donor's blobs, or None if there is none or it cannot be read."""
    with suppress(BlobError):  # the record notes it, and the trial starts afresh
        if job.start and name in job.start.blobs:
            return context.load_blob(job.start.blobs[name])
    return None
