"""Repeats a run, either with several seeds or with its original settings."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from evolve.blobs import is_url
from evolve.errors import UsageError
from evolve.record.folder import RunFolder
from evolve.reporting.text import printable
from evolve.runs.failures import python_objects
from evolve.runs.groups import seed_folder
from evolve.runs.run import Run
from evolve.settings.overrides import Overrides, flat
from evolve.workflows.dispatch import make_plan, start
from evolve.workflows.first_trials.gathering import Beginning
from evolve.workflows.planning.plan import Plan
from evolve.workflows.running.launch import Displays, fresh_folder
from evolve.workflows.running.provenance import provenance


def start_seeds(given: Overrides, resume: bool, count: int, displays: Displays) -> list[Run]:
    """Run the search `count` times with consecutive seeds, ending early if a run is stopped."""
    settings = make_plan(given).settings
    if is_url(settings.out) or (resume and settings.out is None):
        raise UsageError("--out must name the folder that holds the seeds' runs.")
    home = Path(settings.out or fresh_folder(settings).path)
    if RunFolder(home).holds_run():
        raise UsageError(f"{home} holds a single run. Choose another --out for --seeds.")
    seeds = range(settings.seed, settings.seed + count)
    for seed in () if resume else seeds:
        RunFolder(seed_folder(home, seed)).check_free()
    runs: list[Run] = []
    for seed in seeds:
        own = {"seed": seed, "out": str(seed_folder(home, seed))}
        runs.append(start(replace(given, values=given.values | own), resume, displays))
        if runs[-1].stopped:
            break
    return runs


def as_before(run: Run, changes: Overrides) -> Overrides:
    """Return the settings that repeat `run`, with `changes` applied on top."""
    if objects := python_objects(run.settings):
        raise UsageError(
            f"This run had its {' and '.join(objects)} as a Python object, which cannot be "
            "imported by name. Run that program again: --dry-run shows its command."
        )
    if run.settings.retrain.sources:
        raise UsageError(f"{run.location} is a retraining. Repeat it with evolve retrain --out.")
    return replace(changes, carried=flat(run.settings.model_dump(mode="json")))


def beginning_of(run: Run, plan: Plan, given: Overrides) -> Beginning:
    """Return the genomes and imported trials that `run` began with, and warn of what changed."""
    differences = list(_differences(run, plan))
    if differences:
        told = printable("; ".join(differences))
        logging.getLogger("evolve").warning("The results may differ, since %s.", told)
    imported = [trial for trial in run.trials if trial.imported]
    return Beginning(run.first_genomes, imported, run.store, {"code": run.code})


def _differences(run: Run, plan: Plan) -> Iterator[str]:
    data = plan.workload.data
    if run.data and data and run.data.fingerprint != data.fingerprint:
        yield "the data has changed"
    if any(trial.request for trial in run.trials):
        yield "enqueued trials are not repeated"
    if any(trial.imported for trial in run.trials) and data:
        yield "only the imported weights that the run still keeps are inherited"
    if not run.provenance:
        return
    then, now = _flat(run.provenance[0]), _flat(provenance(plan))
    if then.get("git dirty"):
        yield "the code had changes that were not committed"
    for name in then:
        if then[name] != now.get(name):
            yield f"{name} is {now.get(name, 'missing')} and was {then[name]}"


def _flat(known: dict[str, Any]) -> dict[str, Any]:
    git = {f"git {name}": value for name, value in (known["git"] or {}).items()}
    return {**git, **known["hardware"], **known["versions"]}
