"""The `sweep` settings, which store a sweep file's contents in the run's record."""

from __future__ import annotations

import json
from typing import Protocol, cast

from pydantic import Field

from evolve.core.config import ProblemSettings
from evolve.core.section import Section
from evolve.strategies.retraining import WithRetraining
from evolve.sweeps.parameters import Parameter, read_parameters
from evolve.sweeps.place import Place

ASKED = "{}"
"""The `parameters` of a sweep whose function is an Optuna objective, and asks for its own."""


class SweptRun(WithRetraining, Protocol):
    """The run's settings that a sweep reads. `Settings`, which has them, is in a higher layer."""

    space: str
    trainer: str | None
    seed: int
    sweep: SweepSettings
    build: str | None
    wandb: str | None


def swept_run(settings: ProblemSettings) -> SweptRun:
    """Return the settings that a space or a workload holds, with the type that a sweep needs."""
    return cast(SweptRun, settings)


class SweepSettings(Section):
    """The `sweep` section. A sweep file fills it, so that a resume needs only the record."""

    parameters: str | None = None
    """The sweep file's `parameters`, as JSON text. It is `{}` for an Optuna objective, and None in
    an architecture search."""
    program: str | None = None
    """The script to run, from the sweep file's `program`."""
    command: tuple[str, ...] | None = None
    """The command that runs each trial, from the sweep file's `command`."""
    function: str | None = None
    """The swept function as `module:name`, which a resume imports. Set it after a renaming."""
    folder: str | None = None
    """Where the script runs, or the function's module lies. Set it if the code has moved."""
    argv: tuple[str, ...] | None = None
    """The command line of the process that swept `function`."""
    cwd: str | None = None
    """The working folder of the process that swept `function`."""
    variables: dict[str, str] | None = None
    """Hashes of the variables in the function's module, to detect changes on a resume."""
    imports_may_differ: bool = False
    """Whether to run a function although a variable that it uses has another value in a worker."""
    separate_outputs: bool = True
    """Whether each trial gets its own place under a constant path such as `output_dir`."""
    example: str | None = None
    """The shapes and types of the input that `build`'s networks take, as JSON text."""
    project: str | None = None
    """The W&B project that is passed to the swept code's W&B client."""
    entity: str | None = None
    """The W&B entity (user or team) that is passed to the swept code's W&B client."""
    target: float | None = None
    """The metric value after which no new trial starts. A resume may change it, or give `null`."""
    stop: dict[str, float] = Field(default_factory=dict)
    """Ray Tune's `stop`: a trial is complete once `tune.report` has given a metric its value here,
    or more. `training_iteration` counts the reports. It is also a keyword of `evolve.sweep`."""
    tune: str | None = None
    """How `parameters` make the config of a Ray Tune trainable, as JSON text."""

    def declared(self, grid: bool = False) -> list[Parameter]:
        """Parse the sweep's parameters. With `grid`, read them as a grid search does."""
        if not self.parameters or self.parameters == ASKED:
            return []
        return read_parameters(json.loads(self.parameters), Place(), grid)
