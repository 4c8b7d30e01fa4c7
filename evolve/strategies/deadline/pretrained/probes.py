"""Choosing which pretrained network to probe next."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from evolve.core.history import History
from evolve.core.job import Budget
from evolve.core.objectives import Array
from evolve.core.trial import Trial, is_probe
from evolve.strategies.base import Proposal
from evolve.strategies.deadline.pretrained.candidates import Candidates
from evolve.strategies.deadline.pretrained.forecast import Forecast
from evolve.strategies.deadline.scheduler import Scheduler

# These were tuned on the photos that docs/benchmarks/photos.md describes, on two cores.
_FIRST_SHARE = 0.1
"""The share of the time that a model's first probe may take."""
_FIRST_SIZES = {"images": 96, "text": 64}
"""The pixels or tokens of a first probe. At 64 pixels, strong and weak image models score alike."""
_LEAST_WORTH = 0.01
"""A probe must promise this gain to the front, divided by the root of its seconds."""
_BEYOND = 1.0
"""How far in log cost the front counts past its largest network, if there is no limit."""
_TOP_WEIGHT = 10.0
"""Under a limit the best network is what was asked for, so its lead counts for this much more."""


class Probes:
    """Proposes trials of no epochs: one for each model, and then those that may reach the front."""

    def __init__(
        self, scheduler: Scheduler, candidates: Candidates, error: Callable[[Trial], float]
    ) -> None:
        self._scheduler, self._candidates, self._error = scheduler, candidates, error

    def first(self, history: History, span: float) -> Proposal | None:
        """Probe each model at a low resolution: the cheapest, the largest, and then the rest."""
        networks = self._candidates
        met = {
            networks.variant_of(t.genome).model for t in networks.counted(history) if is_probe(t)
        }
        size = _FIRST_SIZES[self._scheduler.space.inputs]
        distances = np.abs(np.log([variant.resolution / size for variant in networks.variants]))
        rows = [
            int(np.where(networks.whole & (networks.models == model), distances, np.inf).argmin())
            for model in dict.fromkeys(networks.models.tolist())
            if model not in met
        ]
        rows.sort(key=lambda row: networks.flops[row])
        return self._trial(rows[-1 if len(met) == 1 else 0], _FIRST_SHARE * span) if rows else None

    def best(
        self, history: History, forecast: Forecast, seconds: float, hopeful: bool
    ) -> Proposal | None:
        """Give the probe that fits the seconds and gains most for the root of its time."""
        networks, scheduler = self._candidates, self._scheduler
        open_ = networks.untried(history) & networks.working(history) & forecast.sharp
        open_ &= scheduler.within_limits(networks.genomes) & (forecast.pass_seconds <= seconds)
        if scheduler.space.inputs == "images":  # whose cuts are hard to forecast at another size
            open_ &= networks.whole | networks.probed(history)
        worth = self._worth(history, expit(forecast.odds - hopeful * forecast.doubt))
        worth = np.where(open_, worth / np.sqrt(forecast.pass_seconds + 2), 0)
        row = int(worth.argmax())
        return self.of(row, forecast, seconds) if worth[row] >= _LEAST_WORTH else None

    def cheapest(self, history: History, seconds: float) -> Proposal | None:
        """Probe the cheapest network if the front is empty, since its forecast may be wrong."""
        networks = self._candidates
        row = int(np.where(networks.working(history), networks.flops, np.inf).argmin())
        is_worth_it = not history.front and networks.untried(history)[row]
        return self._trial(row, seconds) if is_worth_it else None

    def of(self, row: int, forecast: Forecast, seconds: float) -> Proposal:
        """Make a network's probe, with a note of the error that is expected of it."""
        return self._trial(row, seconds, expected_error=round(float(expit(forecast.odds[row])), 4))

    def _trial(self, row: int, seconds: float, **notes: object) -> Proposal:
        budget, teaches = Budget(0, round(seconds, 3)), self._scheduler.settings.distils
        return Proposal(self._candidates.genomes[row], notes=notes, budget=budget, teaches=teaches)

    def _worth(self, history: History, errors: Array) -> Array:
        """Give each network's gain over the front and over what the running trials promise."""
        scheduler, running = self._scheduler, history.pending.values()
        points = [(t.genome, self._error(t)) for t in history.front]
        points += [
            (t.genome, t.notes["expected_error"]) for t in running if "expected_error" in t.notes
        ]
        front = np.column_stack([scheduler.costs([g for g, _ in points]), [e for _, e in points]])
        chance = 1 - 1 / len(scheduler.space.data.classes)
        worst = (min([*front[:, 1], chance]) + chance) / 2 if points else 1.0
        costs = scheduler.costs(self._candidates.genomes)
        return _areas_won(costs, errors, front, worst, scheduler.cost_limit)


def _areas_won(
    costs: Array, errors: Array, front: Array, worst: float, limit: float | None
) -> Array:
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
