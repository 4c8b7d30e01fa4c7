"""Describes how a sweep measures the latency of a user's model, and when that is too high."""

from __future__ import annotations

from typing import Any

from evolve.core.config import LatencySettings, ProblemSettings
from evolve.core.section import Section
from evolve.errors import UsageError
from evolve.plugins import TIME_MODULE, load_reference

LATENCY = "latency_ms"


class OverLatencyLimit(BaseException):
    """Ends a swept trial whose model is too slow. The user's `except Exception` lets it pass."""

    def __init__(self, latency_ms: float) -> None:
        self.latency_ms = latency_ms


class Timing(Section):
    """The latency settings of a sweep, which a script gets as JSON."""

    options: LatencySettings
    limit_ms: float | None

    @classmethod
    def of(cls, settings: ProblemSettings) -> Timing | None:
        """Give the run's latency settings, or None if it measures no latency."""
        timing = cls(options=settings.latency, limit_ms=settings.max_latency)
        return timing if settings.measures_latency else None

    @property
    def is_required(self) -> bool:
        """Whether a setting asks for evolve's measurement. An objective may be the code's own."""
        return self.limit_ms is not None or self.options != LatencySettings()

    def measure(self, model: Any, example: Any, warnings: list[str]) -> float | None:
        """Time a model on its example. Unless that is required, a fault only adds to `warnings`."""
        try:
            return float(load_reference(TIME_MODULE)(model, example, self.options, self.limit_ms))
        except UsageError as fault:
            if self.is_required:
                raise
            warnings.append(str(fault))
            return None

    def check(self, latency_ms: float | None) -> None:
        """Raise OverLatencyLimit if a latency is over the limit."""
        if self.limit_ms is not None and latency_ms is not None and latency_ms > self.limit_ms:
            raise OverLatencyLimit(latency_ms)
