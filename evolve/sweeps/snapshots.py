"""Copies a trial's weights at its reports, so that those behind its score can be stored."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from evolve.core.objectives import Objective
from evolve.sweeps.numbers import as_number

_MOST_BYTES = 256 << 20
_MOST_SNAPSHOTS = 200
"""The limits on snapshots. Beyond either some are dropped, but never the best or the latest."""
_FREE_SECONDS = 1.0
_SHARE_FOR_SCORES, _SHARE_FOR_OTHERS = 0.2, 0.02
"""The share of a trial's time, after `_FREE_SECONDS`, that may go into copying weights.

The first is for reports of the objective, and the second is for other reports. A new best score
is copied whatever that costs.
"""


class Weights(Protocol):
    """A copy of one model's weights on the host."""

    @property
    def size(self) -> int:
        """The number of bytes that this copy does not share with other copies of the model."""

    def blobs(self, name: str) -> Iterator[tuple[str, bytes]]:
        """Yield the weights as named blobs. Raise ValueError if a child could not use them."""


@dataclass(frozen=True, eq=False)
class _Snapshot:
    metrics: Mapping[str, float]
    weights: Mapping[str, Weights]
    scores: int
    """How many values of the first objective had been reported, including this one."""


class Snapshots:
    """Copies a trial's weights at each report that may turn out to be its final score.

    `copy` returns the weights of each of the trial's models as they are now.
    """

    def __init__(
        self, objectives: Sequence[Objective], copy: Callable[[], Mapping[str, Weights]]
    ) -> None:
        self._objectives, self._copy = objectives, copy
        self._kept: list[_Snapshot] = []
        self._latest: dict[str, float] = {}
        self._scores: list[float] = []
        """Every reported value of the first objective."""
        self._lowest_loss = math.inf
        self._began, self._spent = time.monotonic(), 0.0

    def hear(self, values: Mapping[str, Any]) -> None:
        """Handle a report or the final metrics, and copy the weights if they may be needed."""
        numbers = {n: v for n, value in values.items() if (v := as_number(value)) is not None}
        if not (numbers and self._objectives):
            return
        self._latest |= numbers
        is_score = self._name() in numbers
        is_best = False
        if is_score:
            self._scores.append(numbers[self._name()])
            if is_best := (loss := self._objectives[0].loss(self._scores[-1])) < self._lowest_loss:
                self._lowest_loss = loss
        elif self._scores:
            return
        share, now = _SHARE_FOR_SCORES if is_score else _SHARE_FOR_OTHERS, time.monotonic()
        if is_best or self._spent <= _FREE_SECONDS + share * (now - self._began):
            self._kept.append(_Snapshot(numbers, self._copy(), len(self._scores)))
            self._spent += time.monotonic() - now
            self._drop_excess()

    def earned(self) -> Mapping[str, Weights] | None:
        """Return the weights of the first report that had the trial's score, if there is one.

        A later report of the same value may only repeat the best so far.
        """
        if (score := self._score()) is None:
            return None
        return next((kept.weights for kept in self._kept if self._has(kept.metrics, score)), None)

    def lost_the_score(self) -> bool:
        """Return whether the score came from an earlier report whose weights were not kept."""
        score = self._score()
        if score is None or not any(same_score(value, score) for value in self._scores[:-1]):
            return False
        earlier = (kept for kept in self._kept if kept.scores < len(self._scores))
        return not any(self._has(kept.metrics, score) for kept in earlier)

    @property
    def is_reported(self) -> bool:
        """Whether the code reports its score as it trains, and not only once at its end."""
        return len(self._scores) > 1

    def unreported_score(self) -> float | None:
        """Return the trial's score if the code gave it only once, and no earlier report had it."""
        if self.is_reported or (score := self._score()) is None:
            return None
        earlier = (kept for kept in self._kept if not kept.scores)
        return None if any(self._has(kept.metrics, score) for kept in earlier) else score

    def _name(self) -> str:
        """Return the metric behind the first objective: `acc` for W&B's summary `acc.max`."""
        name = self._objectives[0].name
        return name if name in self._latest else re.sub(r"\.(max|min)$", "", name)

    def _score(self) -> float | None:
        if not self._scores:
            return None
        if (name := self._objectives[0].name) in self._latest:
            return self._latest[name]
        return (max if name.endswith("max") else min)(self._scores)

    def _has(self, metrics: Mapping[str, float], score: float) -> bool:
        others = (o.name for o in self._objectives[1:] if o.name in metrics)
        if not all(same_score(metrics[name], self._latest[name]) for name in others):
            return False
        return any(same_score(v, score) for n, v in metrics.items() if self._may_be_score(n, v))

    def _may_be_score(self, name: str, value: float) -> bool:
        """Return whether a reported metric may be the score, as `val_acc` may be `best_acc`."""
        if name == self._name():
            return True
        words, wanted = (set(re.findall("[a-z]+", text.lower())) for text in (name, self._name()))
        is_related = "train" not in words and bool(words & wanted)
        return len(self._scores) <= 1 and (is_related or value != round(value, 2))

    def _drop_excess(self) -> None:
        """Drop the oldest snapshot if over the limits, sparing those with an extreme metric."""
        kept = self._kept
        size = sum(weights.size for weights in kept[-1].weights.values())
        if len(kept) <= max(min(_MOST_SNAPSHOTS, _MOST_BYTES // max(size, 1)), 2):
            return
        loss, extremes, best = self._objectives[0].loss, set(), None
        for name in kept[-1].metrics:
            having = [snapshot for snapshot in kept if name in snapshot.metrics]
            values = [loss(snapshot.metrics[name]) for snapshot in having]
            finite = [value for value in values if not math.isnan(value)] or values
            lowest, highest = (having[values.index(pick(finite))] for pick in (min, max))
            extremes |= {lowest, highest}
            if name == self._name() or (best is None and self._may_be_score(name, 0)):
                best = lowest
        kept.remove(min(kept[:-1], key=lambda snapshot: (snapshot is best, snapshot in extremes)))


def same_score(first: float, second: float) -> bool:
    """Return whether two numbers are the same, but for a conversion to or from float32."""
    return math.isclose(first, second, rel_tol=1e-7)
