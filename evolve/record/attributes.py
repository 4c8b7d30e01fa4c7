"""Converts trials to and from Optuna's JSON attributes. Changing this changes the stored format.

The `check_` functions validate what a journal holds, and convert nothing.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, TypeAdapter

from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.job import Blob, JobSpec, Start
from evolve.core.objectives import Objective
from evolve.core.trial import Origin, Trial
from evolve.files.secrets import json_without_secrets

_PROPOSAL = (
    *("genome", "key", "parents", "generation", "donor", "start_mode", "inherited"),
    *("prior_epochs", "notes"),
)
_RESULT = (
    *("state", "metrics", "curves", "donor", "inherited", "prior_epochs", "epochs", "attempt"),
    *("losses", "seconds", "worker", "finished_at", "order", "details", "error", "log"),
    "code",
)
_FIELDS = frozenset(field.name for field in fields(Trial))
_SPEC, _START = TypeAdapter(JobSpec), TypeAdapter(Start)
_TRIALS = TypeAdapter(list[Trial], config=ConfigDict(revalidate_instances="always"))


def proposal(trial: Trial) -> dict[str, Any]:
    """Return the Optuna attributes with which a trial is first recorded."""
    stored = {name: getattr(trial, name) for name in _PROPOSAL} | {"cost": dict(trial.metrics)}
    spec = _SPEC.dump_python(JobSpec(**trial.spec()), mode="json", exclude_defaults=True)
    start = trial.start and _START.dump_python(trial.start, mode="json")
    imported = trial.imported and asdict(trial.imported)
    rare = {"spec": spec, "start": start, "imported": imported, "request": trial.request}
    return stored | {name: value for name, value in rare.items() if value}


def progress(trial: Trial) -> dict[str, Any]:
    """Return a running trial's `progress` attribute, from which its next attempt resumes."""
    return {
        "attempt": trial.attempt,
        "losses": trial.losses,
        "checkpoint": trial.checkpoint and asdict(trial.checkpoint),
        "curves": trial.curves,
        "seconds": trial.seconds,
    }


def result(trial: Trial, frees: Collection[int]) -> dict[str, Any]:
    """Return a trial's `result` attribute. `frees` lists the trials whose blobs can now go."""
    blobs = {name: asdict(blob) for name, blob in trial.blobs.items()}
    asked = () if trial.distributions is None else ("genome", "key", "distributions")
    stored = {name: getattr(trial, name) for name in (*_RESULT, *asked)}
    return stored | {"blobs": blobs, "frees": sorted(frees)}


def to_trial(number: int, attributes: Mapping[str, Any], freed: bool) -> Trial:
    """Rebuild a trial from its Optuna attributes. If `freed`, its blobs have been deleted."""
    latest = attributes.get("result") or attributes.get("progress", {})
    merged = {**attributes, "metrics": attributes["cost"], **latest}
    known = {name: value for name, value in merged.items() if name in _FIELDS}
    blobs = {} if freed else known.get("blobs", {})
    known |= {
        "metrics": {name: value for name, value in known["metrics"].items() if value is not None},
        "parents": tuple(known["parents"]),
        "blobs": {name: Blob(**blob) for name, blob in blobs.items()},
        "checkpoint": Blob(**known["checkpoint"]) if known.get("checkpoint") else None,
        "curves": {name: list(curve) for name, curve in known.get("curves", {}).items()},
    }
    if known.get("error"):  # the first release stored a failure's text unmasked
        known |= {
            name: json_without_secrets(known[name]) for name in ("error", "log") if name in known
        }
    if "spec" in attributes:
        known |= _SPEC.validate_python(attributes["spec"]).spec()
    if "start" in attributes:
        known["start"] = _START.validate_python(attributes["start"])
    if "imported" in attributes:
        known["imported"] = Origin(**attributes["imported"])
    return Trial(id=number, **known)


class _Header(BaseModel):
    id: str
    objectives: list[str] = Field(min_length=1)
    data: DataInfo | None
    seeds: list[Genome]


class _Storage(BaseModel):
    blobs: str | None
    bucket: dict[str, Any]


class _Facts(BaseModel):
    run: _Header
    settings: _Storage
    seconds: StrictFloat | None = Field(None, allow_inf_nan=False)
    confirmed: dict[str, dict[str, Any] | None] | None = None


def check_facts(facts: Mapping[str, Any]) -> None:
    """Validate the attributes of a stored study. Raises ValidationError if they are damaged."""
    _Facts.model_validate(facts)


def check_trial(trial: Trial, objectives: Sequence[Objective]) -> None:
    """Raise an error if a stored trial's fields, objective values or ancestors are invalid."""
    # A space's cost may be any kind of number, and a strategy may count parents from the end.
    metrics = {name: value + 0.0 for name, value in trial.metrics.items()}
    _TRIALS.validate_python([replace(trial, metrics=metrics)], strict=True)
    donor_is_earlier = trial.donor is None or 0 <= trial.donor < trial.id
    if not donor_is_earlier or not all(-trial.id <= n < trial.id for n in trial.parents):
        raise ValueError("it descends from a trial that is not an earlier one")
    for objective in objectives if trial.state == "complete" else ():
        if not math.isfinite(trial.metrics.get(objective.name, math.nan)):
            raise ValueError(f"it is complete, but has no {objective.name}")
