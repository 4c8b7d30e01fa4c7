"""Explains why a run ended without any complete trial."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from evolve.core.trial import Trial
from evolve.settings import Settings


def over_latency_limit(trials: Sequence[Trial], settings: Settings) -> list[Trial]:
    """List the trials that were measured as slower than `max_latency`."""
    limit = settings.max_latency
    return [t for t in trials if limit is not None and t.metrics.get("latency_ms", 0) > limit]


def explain_incomplete(trials: Sequence[Trial], settings: Settings, ending: str) -> str:
    """Say what became of the finished `trials`, none of them complete, and what to do next."""
    if not trials and settings.time is not None:
        return (
            "No trial is complete: the time was too short for any to finish. Resume with more "
            "--time."
        )
    if not trials:
        return f"No trial is complete: {ending}, and none had finished."
    slow = over_latency_limit(trials, settings)
    slow_ids = {trial.id for trial in slow}
    others = [trial for trial in trials if trial.id not in slow_ids]
    facts = []
    if slow:
        fastest = min(slow, key=lambda trial: trial.metrics["latency_ms"])
        facts.append(
            f"{len(slow)} of {len(trials)} were over --max-latency {settings.max_latency:g}ms. The "
            f"lowest latency among them was {fastest.metrics['latency_ms']:g} ms, in trial "
            f"{fastest.id}: raise the limit, or search smaller networks."
        )
    latest = {trial.state: trial for trial in others}
    for state, count in Counter(trial.state for trial in others).items():
        cause = (latest[state].error or "stopped early").rstrip(".")
        facts.append(f"{count} of {len(trials)} {state} (trial {latest[state].id}: {cause}).")
    return " ".join(["No trial is complete.", *facts])
