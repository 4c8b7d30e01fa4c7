"""Trials as the JSON attributes of Optuna trials. Changing these changes the stored format."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, fields
from typing import Any

from pydantic import TypeAdapter

from evolve.core.job import Blob, JobSpec, Start
from evolve.core.trial import Trial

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


def proposal(trial: Trial) -> dict[str, Any]:
    """The attributes that a trial is created with."""
    stored = {name: getattr(trial, name) for name in _PROPOSAL} | {"cost": dict(trial.metrics)}
    spec = _SPEC.dump_python(JobSpec(**trial.spec()), mode="json", exclude_defaults=True)
    start = trial.start and _START.dump_python(trial.start, mode="json")
    return stored | {name: value for name, value in (("spec", spec), ("start", start)) if value}


def progress(trial: Trial) -> dict[str, Any]:
    """The `progress` attribute: what the next attempt needs."""
    return {
        "attempt": trial.attempt,
        "losses": trial.losses,
        "checkpoint": trial.checkpoint and asdict(trial.checkpoint),
        "curves": trial.curves,
        "seconds": trial.seconds,
    }


def result(trial: Trial, frees: Collection[int]) -> dict[str, Any]:
    """The `result` attribute. `frees` names the trials whose blobs are not needed after it."""
    blobs = {name: asdict(blob) for name, blob in trial.blobs.items()}
    stored = {name: getattr(trial, name) for name in _RESULT}
    return stored | {"blobs": blobs, "frees": sorted(frees)}


def to_trial(number: int, attributes: Mapping[str, Any], freed: bool) -> Trial:
    """The trial that these attributes describe."""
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
    if "spec" in attributes:
        known |= _SPEC.validate_python(attributes["spec"]).spec()
    if "start" in attributes:
        known["start"] = _START.validate_python(attributes["start"])
    return Trial(id=number, **known)
