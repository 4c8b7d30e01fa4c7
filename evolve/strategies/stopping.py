"""The seam for stopping trials early."""

from __future__ import annotations

from typing import Protocol

from evolve.core.history import History
from evolve.core.trial import Trial


class Stopper(Protocol):
    """Judges a running trial after each of its reports. No I/O and no clock."""

    def should_stop(self, trial: Trial, history: History) -> bool:
        """Whether to prune `trial`, whose curves end with the report just made."""
