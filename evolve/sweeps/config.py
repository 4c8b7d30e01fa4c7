"""What a sweep file says, in the form that the record keeps."""

from __future__ import annotations

import json
from typing import Protocol, cast

from evolve.core.config import ProblemSettings
from evolve.core.section import Section
from evolve.strategies.retraining import WithRetraining
from evolve.sweeps.parameters import Parameter, read_parameters
from evolve.sweeps.place import Place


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
    """The file's `parameters`, as JSON text. None for a search."""
    program: str | None = None
    """The file's `program`."""
    command: tuple[str, ...] | None = None
    """The file's `command`."""
    function: str | None = None
    """The swept function as `module:name`, which a resume imports. Set it after a renaming."""
    folder: str | None = None
    """Where the script runs, or the function's module lies. Set it if the code has moved."""
    argv: tuple[str, ...] | None = None
    """The command line of the process that swept `function`."""
    cwd: str | None = None
    """That process's working folder."""
    variables: dict[str, str] | None = None
    """Digests of the variables of the function's module."""
    example: str | None = None
    """The shapes and types of the input that `build`'s networks take, as JSON text."""
    project: str | None = None
    """Passed on to the code's W&B client."""
    entity: str | None = None
    """Likewise."""
    target: float | None = None
    """No trial starts once the metric reaches it. A resume may change it, or give `null`."""

    def declared(self, grid: bool = False) -> list[Parameter]:
        """The parameters. A grid reads some of them differently from every other strategy."""
        return (
            read_parameters(json.loads(self.parameters), Place(), grid) if self.parameters else []
        )
