"""The time that a strategy with a deadline has to spend."""

from __future__ import annotations

from evolve.core.history import History

SHORTEST_SECONDS = 0.5


def time_left(history: History, deadline: float) -> tuple[float, float]:
    """The seconds since any earlier deadline, and those that are left: 0 if too few for a trial.

    Each trial notes its `deadline`, which is how a resume with more time is known.
    """
    noted = (t.notes.get("deadline", 0) for t in history.trials.values() if not t.imported)
    span = deadline - max((at for at in noted if at < deadline), default=0)
    left = deadline - history.seconds - 0.3 - 0.005 * span
    return span, left if left >= SHORTEST_SECONDS else 0.0
