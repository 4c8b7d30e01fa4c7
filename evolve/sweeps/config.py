"""What a sweep file says, in the form that the record keeps."""

from __future__ import annotations

import json

from pydantic import Field

from evolve.core.section import Section
from evolve.sweeps.parameters import Parameter, read_parameters
from evolve.sweeps.place import Place


class SweepSettings(Section):
    """The `sweep` section. A sweep file fills it, so that a resume needs only the record."""

    parameters: str | None = None
    """The file's `parameters`, as JSON text. None for a search."""
    program: str | None = None
    command: tuple[str, ...] | None = None
    function: str | None = None
    """The swept function as `module:name`, if it can be imported."""
    folder: str | None = None
    """Where the script runs, or the function's module lies."""
    argv: tuple[str, ...] | None = None
    cwd: str | None = None
    variables: dict[str, str] | None = None
    """Of the process that swept `function`. For its module's variables, only digests are kept."""
    example: str | None = None
    """The shapes and types of the input that `build`'s networks take, as JSON text."""
    project: str | None = None
    entity: str | None = None
    """These two are passed on to the code's W&B client."""
    target: float | None = None
    bands: tuple[int, ...] = ()
    """The iterations at which Hyperband judges a trial."""
    eta: float = Field(3.0, gt=1)

    def declared(self, grid: bool = False) -> list[Parameter]:
        """The parameters. A grid reads some of them differently from every other strategy."""
        return (
            read_parameters(json.loads(self.parameters), Place(), grid) if self.parameters else []
        )
