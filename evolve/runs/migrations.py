"""Updates the settings and trials that an earlier release stored, when a run is opened.

Nothing on disk is rewritten. A setting that an older run lacks takes its default, unless it is
filled in here because the run began under another rule.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evolve.core.trial import Trial
from evolve.settings import Settings

_REGISTRY_NAMES = {
    "evolve.strategies.retraining:Retraining": "retraining",
    "evolve.strategies.timed.strategy:Timed": "timed",
    "evolve.strategies.screening.strategy:Screening": "screening",
    "evolve.sweeps.function:FunctionTrainer": "function",
}
"""Maps the import paths under which release 0.1 stored evolve's classes to their short names."""
_FIRST_SPLIT: dict[str, Any] = {"duplicates": "ignore"}
_FIRST_READING: dict[str, Any] = {
    "reader": 1,
    "encoding": "guess",
    "resize": "crop",
    "combined_labels": True,
    "unlisted": "train",
    "split_by_name": False,
}
"""The `data` settings that read and split a data set as release 0.1 did."""


def old_data_rules(settings: Settings) -> set[str]:
    """Name the settings that hold a run to the way in which release 0.1 read and split its data."""
    rules = _FIRST_SPLIT | _FIRST_READING
    is_old = settings.data.reader == _FIRST_READING["reader"]
    return {
        f"data.{name}" for name in rules if is_old and getattr(settings.data, name) == rules[name]
    }


def migrate_settings(stored: Mapping[str, Any], data: Mapping[str, Any] | None) -> dict[str, Any]:
    """Convert stored settings to the current form. `data` is the record's DataInfo, as JSON."""
    settings = dict(stored)
    for name in settings.keys() & {"strategy", "trainer"}:
        settings[name] = _REGISTRY_NAMES.get(settings[name], settings[name])

    # A sweep's Hyperband had settings of its own, beside those of early stopping.
    settings["sweep"] = sweep = dict(settings.get("sweep", {}))
    bands, eta = sweep.pop("bands", ()), sweep.pop("eta", 3)
    if bands:
        rule = {"enabled": True, "bands": bands, "reduction": eta}
        settings["early_stopping"] = settings.get("early_stopping", {}) | rule

    # A text run could be given these two settings, which did nothing before it had `lengths`.
    pretrained = settings.get("pretrained", {})
    is_text = data is not None and not (data.get("channels", 3) or data.get("tensor_dtype"))
    if is_text and "lengths" not in pretrained:
        idle = ("min_depth", "resolutions")
        settings["pretrained"] = {n: value for n, value in pretrained.items() if n not in idle}
        settings["pretrained"]["timed_text"] = "first"

    if data is not None:
        first = _FIRST_SPLIT if data.get("tensor_dtype") else _FIRST_SPLIT | _FIRST_READING
        settings["data"] = first | settings.get("data", {})
    elif str(settings.get("space")).startswith("table:"):
        settings["data"] = {"encoding": "guess"} | settings.get("data", {})
    return settings


def migrate_trial(trial: Trial, settings: Settings) -> Trial:
    """Fill in the trial's `JobSpec` fields, which release 0.1 did not store, from the settings."""
    if proposal := settings.retrain.proposal(trial.id):
        return replace(trial, start=proposal.start, **proposal.spec())
    return replace(trial, keep="state") if settings.strategy == "pbt" else trial
