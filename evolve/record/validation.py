"""Checking that what a journal holds has the shape that its readers rely on.

Each check raises or returns nothing: what was stored is used as it is.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, TypeAdapter

from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.objectives import Objective
from evolve.core.trial import Trial

_TRIALS = TypeAdapter(list[Trial], config=ConfigDict(revalidate_instances="always"))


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
    """Check the study's attributes."""
    _Facts.model_validate(facts)


def check_trial(trial: Trial, objectives: Sequence[Objective]) -> None:
    """Check a trial's fields, its score and its ancestry."""
    # A space's cost may be any kind of number, and a strategy may count parents from the end.
    metrics = {name: value + 0.0 for name, value in trial.metrics.items()}
    _TRIALS.validate_python([replace(trial, metrics=metrics)], strict=True)
    donor_is_earlier = trial.donor is None or 0 <= trial.donor < trial.id
    if not donor_is_earlier or not all(-trial.id <= n < trial.id for n in trial.parents):
        raise ValueError("it descends from a trial that is not an earlier one")
    for objective in objectives if trial.state == "complete" else ():
        if not math.isfinite(trial.metrics.get(objective.name, math.nan)):
            raise ValueError(f"it is complete, but has no {objective.name}")
