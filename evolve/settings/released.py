"""What earlier releases wrote, in today's terms. Nothing else in evolve knows the old forms."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from evolve.core.data import DataInfo
from evolve.core.trial import Trial
from evolve.settings.data import DataSettings

if TYPE_CHECKING:
    from evolve.settings.model import Settings

_FIRST_SPLIT: dict[str, Any] = {"duplicates": "ignore"}
_FIRST_READING: dict[str, Any] = {
    "reader": 1,
    "resize": "crop",
    "combined_labels": True,
    "unlisted": "train",
    "split_by_name": False,
}


def with_one_stopping_section(nested: Any) -> Any:
    """`sweep.bands` and `sweep.eta` are other spellings of `early_stopping`'s settings."""
    sweep = nested.get("sweep") if isinstance(nested, dict) else None
    if not (isinstance(sweep, dict) and sweep.get("bands")):
        return nested
    rule = {"enabled": True, "bands": sweep["bands"], "reduction": sweep.get("eta", 3)}
    return nested | {"early_stopping": dict(nested.get("early_stopping", {})) | rule}


def with_first_data_rules(settings: Settings, data: DataInfo | None) -> Settings:
    """Give a run from before the data settings existed the values by which it read its data.

    The values are not marked as set, so they do not change the name of a retraining's folder.
    """
    if data is None:
        return settings
    stored = settings.data.model_fields_set
    first = _FIRST_SPLIT if data.tensor_dtype else _FIRST_SPLIT | _FIRST_READING
    values = dict(settings.data) | {name: first[name] for name in first.keys() - stored}
    return settings.model_copy(update={"data": DataSettings.model_construct(set(stored), **values)})


def with_job_spec(trial: Trial, settings: Settings) -> Trial:
    """Release 0.1 recorded no job's spec, since its trainers read that from the settings."""
    if proposal := settings.retrain.proposal(trial.id):
        return replace(trial, start=proposal.start, **proposal.spec())
    return replace(trial, keep="state") if settings.strategy == "pbt" else trial
