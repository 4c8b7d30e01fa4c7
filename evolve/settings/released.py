"""What earlier releases wrote, in today's terms. Nothing else in evolve knows the old forms."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from evolve.core.trial import Trial

if TYPE_CHECKING:
    from evolve.settings.model import Settings


def with_one_stopping_section(nested: Any) -> Any:
    """`sweep.bands` and `sweep.eta` are other spellings of `early_stopping`'s settings."""
    sweep = nested.get("sweep") if isinstance(nested, dict) else None
    if not (isinstance(sweep, dict) and sweep.get("bands")):
        return nested
    rule = {"enabled": True, "bands": sweep["bands"], "reduction": sweep.get("eta", 3)}
    return nested | {"early_stopping": dict(nested.get("early_stopping", {})) | rule}


def with_job_spec(trial: Trial, settings: Settings) -> Trial:
    """Release 0.1 recorded no job's spec, since its trainers read that from the settings."""
    if proposal := settings.retrain.proposal(trial.id):
        return replace(trial, start=proposal.start, **proposal.spec())
    return replace(trial, keep="state") if settings.strategy == "pbt" else trial
