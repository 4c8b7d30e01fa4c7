"""The `evolve inspect` command, which shows one architecture."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from evolve.cli import flags
from evolve.cli.output import check_format, say, show, show_json
from evolve.cli.saving import check_target, save
from evolve.errors import UsageError

if TYPE_CHECKING:
    from evolve.core.genes import Genome
    from evolve.core.problem import Problem
    from evolve.settings import Settings
    from evolve.settings.overrides import Overrides


@flags.takes("space", "models", "init_channels", "layers", "dataset", "set")
def inspect(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run, to show one of its trials.")
    ] = None,
    trial: Annotated[int | None, flags.flag("ID", "RUN's trial. By default, the best.")] = None,
    genome: Annotated[
        str | None, flags.flag("GENOME", "A name such as nsganet, integers, or a JSON object.")
    ] = None,
    format: Annotated[str, flags.flag("FORMAT", "table (the default) or json.")] = "table",
    svg: Annotated[Path | None, flags.flag("FILE.svg", "Also draw the cells or phases.")] = None,
    **settings: Any,
) -> None:
    """Show a genome's cells, parameters and FLOPs, without training."""
    given = flags.gather(settings)
    check_format(format, "table", "json")
    if svg is not None:
        svg = check_target(svg, "--svg", ".svg")
    from evolve.reporting.table import Column, render
    from evolve.reporting.text import count, one_line

    if run is not None and genome is None:
        problem, chosen = _from_run(run, trial, given)
    elif run is None and genome is not None and trial is None:
        problem, chosen = _from_text(genome, given)
    else:
        raise UsageError("Give either --genome, as in --genome nsganet, or a run and its --trial.")
    if svg is not None:
        _draw(problem, chosen, svg)
    cost, key = problem.cost(chosen), problem.key(chosen)
    if format == "json":
        return show_json({"key": key, "genome": chosen, **cost})
    rows = problem.space.describe(chosen)
    table = render([Column(title, [row[title] for row in rows], True) for title in rows[0]])
    facts = {name: f"{value:,.0f} ({count(value)})" for name, value in cost.items()}
    unlisted = chosen.keys() - {row.get("gene") for row in rows}
    declared = cast("Settings", problem.settings).genes
    facts |= {name: one_line(chosen[name]) for name in declared if name in unlisted}
    facts["key"] = key
    width = max(map(len, facts))
    table.append("\n" + "".join(f"\n{name:{width}}  {fact}" for name, fact in facts.items()))
    return show(table)


def _draw(problem: Problem, genome: Genome, path: Path) -> None:
    from evolve.reporting.drawing import sheet

    graphs = problem.space.graphs(genome)
    if not graphs:
        space = cast("Settings", problem.settings).space
        raise UsageError(
            f"The space {space} has no cells or phases to draw. Leave out "
            "--svg, or give a space of your own a `graphs` method."
        )
    save(path, sheet(graphs))


def _from_text(text: str, given: Overrides) -> tuple[Problem, Genome]:
    from evolve.core.data import DataInfo
    from evolve.core.problem import Problem
    from evolve.settings.components import make_space

    settings = given.settings({})
    if settings.space in ("pretrained", "text") and not settings.models and "{" not in text:
        settings = given.add({"models": text}).settings({})
        text = given.values["models"]  # a folder's path is absolute by now
    problem = Problem(make_space(settings, None if settings.dataset else DataInfo()))
    genome = problem.parse(text)
    if not problem.space.valid(genome):
        raise UsageError(f"The space {settings.space} does not admit that genome.")
    return problem, genome


def _from_run(path: str, trial: int | None, given: Overrides) -> tuple[Problem, Genome]:
    from evolve.core.problem import Problem
    from evolve.runs.failures import pointers
    from evolve.runs.run import Run
    from evolve.settings.components import make_space

    run = Run(path)
    chosen = run.trial(trial)
    if chosen.state == "failed":
        where = pointers(run.folder, run.settings, chosen.id, run.location)
        say(f"Trial {chosen.id} failed: {chosen.error}\n{where}\n")
    stored = run.settings.model_dump(mode="json")
    if run.settings.sweep.example:  # a sweep's config is shown without importing the user's code
        stored["build"] = stored["sweep"]["example"] = None
    settings = given.settings(stored)
    problem = Problem(make_space(settings, None if "dataset" in given.values else run.data))
    return problem, chosen.genome
