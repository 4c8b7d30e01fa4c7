"""Measuring how much a network would add to the front."""

from __future__ import annotations

import numpy as np

from evolve.core.objectives import Array

_BEYOND = 1.0
"""How far in log cost the front counts past its largest network, if there is no limit."""
_TOP_WEIGHT = 10.0
"""Under a limit the best network is what was asked for, so its lead counts for this much more."""


def gains(costs: Array, errors: Array, front: Array, worst: float, limit: float | None) -> Array:
    """Give the area in log cost and log error that each candidate wins from the `front`.

    The front has a row of cost and error for each point. Errors above `worst` are worth nothing.
    """
    logs, known = np.log(costs), np.log(np.maximum(front[:, 0], 1e-12))
    top = np.log(limit) if limit else max(logs.max(), known.max(initial=-np.inf)) + _BEYOND
    order = np.argsort(known)
    starts = np.concatenate([[-np.inf], known[order]])
    ends = np.minimum(np.concatenate([known[order], [np.inf]]), top)
    levels = np.minimum.accumulate(np.concatenate([[worst], front[order, 1]]))
    leads = np.maximum(np.log(levels + 0.005) - np.log(errors + 0.005)[:, None], 0)
    widths = np.maximum(ends - np.maximum(starts, logs[:, None]), 0)
    return np.asarray((leads * widths).sum(axis=1) + _TOP_WEIGHT * bool(limit) * leads[:, -1])
