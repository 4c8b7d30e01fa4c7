"""Translating another run's trials into a new run's genes and objectives."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from evolve.core.data import DataInfo
from evolve.core.genes import Genome, same_value
from evolve.core.trial import Origin, Trial
from evolve.errors import UsageError
from evolve.reporting.text import printable
from evolve.settings import Settings
from evolve.settings.network import SEARCHABLE
from evolve.workflows.first_trials.genomes import nearest_value
from evolve.workflows.first_trials.optuna_studies import INFEASIBLE
from evolve.workflows.planning.plan import Plan

_SIZES = tuple(f"network.{name}" for name in SEARCHABLE)


@dataclass(frozen=True)
class ImportSource:
    """The run or Optuna study that `--from` names, with its trials."""

    name: str
    trials: Sequence[Trial]
    settings: Settings | None = None
    """The settings of the run that is imported, or None for an Optuna study."""
    data: DataInfo | None = None


class _Unfit(Exception):
    """Raised with the reason why a trial cannot be imported into the new run."""


def imported_trials(source: ImportSource, plan: Plan) -> list[Trial]:
    """Convert the source's trials that fit the new run, renumber them, and log those left out."""
    fitting: list[tuple[Trial, Genome, str | None]] = []
    unfit: Counter[str] = Counter()
    for trial in source.trials:
        try:
            fitting.append((trial, *_translate(trial, source, plan)))
        except _Unfit as error:
            unfit[str(error)] += 1
    if not fitting:
        raise UsageError(
            f"No trial of {source.name} fits this run: {_listed(unfit) or 'it has none'}. "
            "Change that, or leave out --from."
        )
    foreign = _difference(source, plan)
    if any(plan.problem.space.contradicts(genome, t.metrics) for t, genome, _ in fitting):
        foreign = "the data differs"

    ids = {trial.id: number for number, (trial, *_) in enumerate(fitting)}
    orders = {order: n for n, order in enumerate(sorted((t.order, t.id) for t, *_ in fitting))}
    # A strategy's notes mean nothing to another, and may name trials by their ids.
    noted = source.settings and source.settings.strategy == plan.settings.strategy and not unfit
    trials = [
        replace(
            trial,
            id=ids[trial.id],
            order=orders[trial.order, trial.id],
            genome=genome,
            key=plan.problem.key(genome),
            metrics={**trial.metrics, **plan.problem.cost(genome)},
            parents=tuple(ids[parent] for parent in trial.parents if parent in ids),
            donor=None if trial.donor is None else ids.get(trial.donor),
            teacher=None if trial.teacher is None else ids.get(trial.teacher),
            notes=trial.notes if noted else {},
            distributions=None if plan.problem.space.declares_genes else trial.distributions,
            blobs={} if foreign else trial.blobs,
            imported=Origin(
                source.name,
                trial.id,
                _other_sizes(source, plan) | trial.trained_as,
                guide=bool(foreign or inexact),
            ),
            start=None,
            request=None,
            outdated=0,
            worker=None,
            seconds=0.0,  # this run paid nothing for it
            finished_at=0.0,
        )
        for trial, genome, inexact in fitting
    ]
    guides = Counter(filter(None, (foreign or inexact for *_, inexact in fitting)))
    said = f"Took {len(trials)} of the {len(source.trials)} trials of {source.name}"
    said += f", {sum(bool(trial.blobs) for trial in trials)} with weights."
    said += f" Only as guides, which never enter the front: {_listed(guides)}." * bool(guides)
    infeasible = sum(trial.error == INFEASIBLE for trial in trials)
    said += f" {infeasible} broke the study's constraints, and count as pruned." * bool(infeasible)
    said += f" Left out: {_listed(unfit)}." * bool(unfit)
    logging.getLogger("evolve").warning("%s", printable(said))
    return trials


def _listed(reasons: Counter[str]) -> str:
    return "; ".join(f"{count} because {reason}" for reason, count in reasons.most_common())


def _translate(trial: Trial, source: ImportSource, plan: Plan) -> tuple[Genome, str | None]:
    """Return the trial's genome in the new run, and the reason if its score does not hold there."""
    problem = plan.problem
    if trial.state == "running":
        raise _Unfit("they have not finished")
    genome: Genome = {} if problem.space.declares_genes else dict(trial.genome)
    if trial.genome and not (genome or any(gene.name in trial.genome for gene in problem.genes)):
        raise _Unfit("they have none of its genes")
    had = _fixed(source.settings) | problem.space.completed(trial.genome)
    inexact = "they were guides already" if trial.guide else None
    for gene in problem.genes:
        if not gene.active(genome):
            continue
        if gene.name in had and gene.allows(had[gene.name]):
            genome[gene.name] = gene.exact(had[gene.name])
        elif gene.name in trial.genome:
            raise _Unfit(f"{gene.name} is out of range")
        else:
            genome[gene.name] = nearest_value(gene, had.get(gene.name))
            inexact = f"{gene.name} is new"
    fixed = _fixed(plan.settings)
    for name in sorted({*trial.genome, *(had.keys() & _SIZES)} - genome.keys()):
        if name not in fixed or not same_value(fixed[name], had[name]):
            inexact = f"{name} {'differs' if name in fixed else 'is gone'}"
    if not problem.admits(genome):
        raise _Unfit("they are invalid here or over the limits")
    if trial.metrics.get("latency_ms", 0) > (plan.settings.max_latency or float("inf")):
        raise _Unfit("they are over the limit on latency")
    if (
        plan.settings.max_latency
        and trial.state == "complete"
        and "latency_ms" not in trial.metrics
    ):
        inexact = "their latency was not measured"
    for objective in problem.objectives if trial.state == "complete" else ():
        if objective.name not in trial.metrics and objective.name not in problem.cost(genome):
            raise _Unfit(f"they have no {objective.name}")
    return genome, inexact


def _fixed(settings: Settings | None) -> dict[str, Any]:
    """Return the fixed value of each setting that can also be searched as a gene."""
    sections = settings.searchable() if settings else {}
    return {name: getattr(part, name.partition(".")[2]) for name, part in sections.items()}


def _other_sizes(source: ImportSource, plan: Plan) -> Genome:
    """Return the source's network width and depth, where they differ from the new run's."""
    old, new = _fixed(source.settings), _fixed(plan.settings)
    return {name: old[name] for name in _SIZES if name in old and old[name] != new[name]}


def _difference(source: ImportSource, plan: Plan) -> str | None:
    """Give the reason why the source's scores and weights do not hold in the new run, or None."""
    old, new, data = source.settings, plan.settings, plan.workload.data
    if new.guide_only:
        return "guide_only is set"
    if old is None:
        return None
    if (source.data and source.data.fingerprint) != (data and data.fingerprint):
        return "the data differs"
    if _code(old) != _code(new):
        return "the space, trainer, loss or program differs"
    if _command(old) != _command(new):
        return "the command differs"
    if old.quantize != new.quantize:
        return "quantize differs"
    for name in old.metrics.keys() & new.metrics.keys():
        if old.metrics[name] != new.metrics[name]:
            return f"the metric {name} differs"
    for section, free in (
        ("data", {"mirror", "cache_gb", "unlabeled_limit"}),
        ("network", {*SEARCHABLE, "ops"}),
        ("pretrained", {"min_depth", "inherit", "resolutions", "lengths"}),
        ("latency", set()),
    ):
        was, now = (getattr(s, section).model_dump(exclude=free) for s in (old, new))
        if changed := [name for name in now if now[name] != was[name]]:
            return f"{section}.{changed[0]} differs"
    return None


def _command(settings: Settings) -> tuple[Sequence[str], Sequence[str]]:
    """Return a swept script's command, and the arguments that a swept function can read."""
    return settings.sweep.command or (), (settings.sweep.argv or ())[1:]


def _code(settings: Settings) -> tuple[object, ...]:
    space = "table" if settings.space.startswith("table:") else settings.space
    sweep = settings.sweep
    functions = settings.trainer, settings.build, settings.loss, sweep.function
    return space, sweep.program, *functions
