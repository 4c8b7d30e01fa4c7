"""The space of a swept script or function."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from evolve.core.space import Space
from evolve.errors import UsageError
from evolve.sweeps.command import variables_in
from evolve.sweeps.config import SweepSettings

NAME = "sweep"
CHECKPOINT = "checkpoint"
"""The blob that a trial leaves for its children."""
SECONDS = "seconds"
"""An objective that needs no report: how long the script or function ran."""


class SweepSpace(Space):
    """It has no genes of its own, since the settings declare a sweep's parameters."""

    objectives = (SECONDS,)
    trainer = "evolve.sweeps.script:ScriptTrainer"

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        sweep: SweepSettings = settings.sweep
        self.sweep = sweep
        if sweep.parameters is None:
            raise UsageError("A sweep starts from a sweep file. Run: evolve sweep FILE")
        self.folder = Path(sweep.folder) if sweep.folder and sweep.command else None
        """Executors whose workers are elsewhere copy it to them, and set EVOLVE_FOLDER."""
        names = variables_in(sweep.command or ())
        self.variables = {name: os.environ[name] for name in names if name in os.environ}
        """Read where the sweep is started. They may be secrets, so the record lacks them."""

    def local_folder(self) -> Path | None:
        """The folder, or this worker's copy of it."""
        return self.folder and Path(os.environ.get("EVOLVE_FOLDER") or self.folder)
