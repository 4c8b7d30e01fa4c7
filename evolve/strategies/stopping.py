"""The protocol for rules that stop trials early."""

from __future__ import annotations

from typing import Protocol

from evolve.core.history import History
from evolve.core.trial import Trial


class Stopper(Protocol):
    """Decides after each report whether to stop a running trial. It uses no I/O and no clock."""

    def should_stop(self, trial: Trial, history: History) -> bool:
        """Whether to prune `trial`, whose curves end with the report just made."""
