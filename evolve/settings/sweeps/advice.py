"""Checks a well-formed sweep for likely mistakes before any training starts."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from pydantic import ValidationError

from evolve.core.genes import Categorical, count_genomes
from evolve.errors import unknown
from evolve.settings import Settings
from evolve.settings.components import strategy_class
from evolve.settings.model import GRID
from evolve.settings.overrides import Overrides
from evolve.strategies.pbt import Pbt
from evolve.sweeps.function import FunctionTrainer
from evolve.sweeps.outputs import is_output, options_in
from evolve.sweeps.parameters import Parameter, varied
from evolve.sweeps.place import Place
from evolve.sweeps.signature import count_arguments
from evolve.sweeps.space import NAME
from evolve.sweeps.usage import keys_read, never_read

_NUMBER_WITH_COMMA = re.compile(
    r"[-+]?(?:\d+,\d+|\d+(?:,000)+|\d+(?:,\d{3})+\.\d+|\d+(?:\.\d{3})+,\d+)(?:[eE][-+]?\d+)?"
)
_LARGE_GRID = 10_000


def warn_of_shared_output(
    parameters: Sequence[Parameter], command: Sequence[str], place: Place
) -> None:
    """Say which constants are taken for output paths, and so will differ for each trial."""
    constants = [
        (parameter.gene.name, parameter.gene.values[0], parameter.place)
        for parameter in parameters
        if isinstance(parameter.gene, Categorical) and len(parameter.gene.values) == 1
    ]
    constants += [(name, value, place / "command" / n) for n, name, value in options_in(command)]
    for name, value, here in constants:
        if is_output(name, value):
            here.warn(
                f"gives every trial the same output path, {value!r:.80}, so each gets a place of "
                "its own there, unless the path may hold its input. Write ${trial_dir} to use the "
                "run's folder, or set sweep.separate_outputs=false to share the path."
            )


def warn_of_parameters_as_macros(
    parameters: Sequence[Parameter], command: Sequence[str], place: Place
) -> None:
    """Warn if the command uses a parameter as a macro, as in `--lr=${lr}`, without Hydra."""
    if any(re.fullmatch(r"\$\{args_(no_hyphens|\w+_hydra)\}", item) for item in command):
        return
    names = {parameter.gene.name for parameter in parameters} - {"port", "trial_dir"}
    for number, item in enumerate(command):
        for name in re.findall(r"(?<=.)\$\{([^{}]+)\}", item):
            if name in names:
                (place / "command" / number).warn(
                    f"is passed on as written, since a parameter such as {name} is not a macro. "
                    "The item ${args} passes them all."
                )
                return


def warn_of_misleading_values(parameters: Sequence[Parameter]) -> None:
    """Warn of parameter values that stay text by mistake, such as `0,1` or `${envvar:X}`."""
    for parameter in parameters:
        values = parameter.gene.values if isinstance(parameter.gene, Categorical) else ()
        if "${envvar:" in json.dumps(values):
            parameter.place.warn(
                "holds ${envvar:...}, which stays as it is written, since variables are filled in "
                "only in `command`. Move it there."
            )
        texts = (value for value in values if isinstance(value, str))
        if number := next(filter(_NUMBER_WITH_COMMA.fullmatch, texts), None):
            parameter.place.warn(
                f"has {number!r:.60}, which is passed on as text. If it is a number, write it with "
                "a decimal point and no comma."
            )


def warn_of_unread(trainer: object, parameters: Sequence[Parameter], place: Place) -> None:
    """Warn of parameters that a swept function's source never takes from its config."""
    function = trainer.function if isinstance(trainer, FunctionTrainer) else None
    if function and count_arguments(function) and (keys := keys_read(function)) is not None:
        names = [parameter.gene.name for parameter in parameters]
        place.warnings.extend(never_read(names, varied(parameters), keys, keys))


def warn_of_endless_grid(given: Overrides, parameters: Sequence[Parameter], place: Place) -> None:
    """Warn of a grid of over 10,000 trials that has no limit on trials or time."""
    if given.values["strategy"] != "grid" or given.values.get("trials") or given.values.get("time"):
        return
    if (size := count_genomes([parameter.gene for parameter in parameters])) > _LARGE_GRID:
        place.warn(
            f"is a grid of up to {size:,.6g} trials with no `run_cap`. Cut short, it never varies "
            "its first parameters. Give it fewer values, or use the method random or bayes."
        )


def check_whole(given: Overrides, place: Place) -> None:
    """Refuse or warn of a sweep with no metric, no limit, or only one round under pbt."""
    kind = strategy_class(given.values["strategy"])
    asked = ("objectives", "trials", "time", "evolution.population", "early_stopping.bands")
    settings = Overrides(
        {n: v for n, v in given.values.items() if n in asked}, given.origins
    ).settings(kind.defaults)
    strategy, population = given.values["strategy"], settings.evolution.population
    if settings.objectives is None and given.values["space"] == NAME:
        if strategy not in ("grid", "random") or settings.early_stopping.bands:
            raise place.error(
                "has no `metric` to judge trials by. Add one, as in "
                "metric: {name: val_loss, goal: minimize}."
            )
        place.warn("has no `metric`, so trials are ranked by time. --objectives gives one.")
    if strategy not in GRID and not (settings.trials or settings.time):
        place.warn("has no limit, so it will run until stopped. Give it `trials` or `time`.")
    if issubclass(kind, Pbt) and settings.trials and settings.trials <= population:
        place.warn(
            f"has a population of {population}, so all its {settings.trials} trials are first "
            "rounds. Under pbt, give as many trials as the population times the rounds."
        )


def check_training_settings(parameters: Sequence[Parameter]) -> None:
    """Refuse parameters that the built-in trainer lacks, and values that it cannot take."""
    sections = Settings().searchable()
    for parameter in parameters:
        gene = parameter.gene
        if gene.name not in sections:
            close = [name for name in sections if name.endswith(f".{gene.name}")]
            fault = f"Did you mean {close[0]!r}?" if close else unknown("one", gene.name, sections)
            raise parameter.place.error(f"is not a setting of the built-in trainer. {fault}")
        section, field = sections[gene.name], gene.name.partition(".")[2]
        listed = isinstance(gene, Categorical)
        for value in gene.levels or () if listed else map(gene.from_unit, (0, 1)):
            try:
                type(section).model_validate({field: value}, strict=True)
            except ValidationError as error:
                rule = error.errors()[0]["msg"].replace("Input should", "it should")
                raise parameter.place.error(f"can be {value!r:.60}, and {rule}.") from None
