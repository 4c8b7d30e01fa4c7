"""Copies of a trial's weights at its reports, from which those that earned its score are picked."""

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
"""Past either limit, snapshots are dropped, but never the best or the latest."""
_FREE_SECONDS = 1.0
_SHARE_FOR_SCORES, _SHARE_FOR_OTHERS = 0.2, 0.02
"""Past the free seconds, the share of a trial that may go into copying weights for reports of the
objective, and for other reports. Only a large model that reports every few steps reaches it."""


class Weights(Protocol):
    """A copy of one model's weights on the host."""

    @property
    def size(self) -> int:
        """The bytes that it does not share with other copies of the same model."""

    def blobs(self, name: str) -> Iterator[tuple[str, bytes]]:
        """Yield the blobs that store it. Raises ValueError if it is of no use to a child."""


@dataclass(frozen=True, eq=False)
class _Snapshot:
    metrics: Mapping[str, float]
    weights: Mapping[str, Weights]


class Snapshots:
    """Hears a trial's reports, and copies its weights at those that may turn out to be its score.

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
        self._began, self._spent = time.monotonic(), 0.0

    def hear(self, values: Mapping[str, Any]) -> None:
        """Take a report or the final metrics."""
        numbers = {n: v for n, value in values.items() if (v := as_number(value)) is not None}
        if not (numbers and self._objectives):
            return
        self._latest |= numbers
        is_score = self._name() in numbers
        if is_score:
            self._scores.append(numbers[self._name()])
        elif self._scores:
            return
        share, now = _SHARE_FOR_SCORES if is_score else _SHARE_FOR_OTHERS, time.monotonic()
        if self._spent <= _FREE_SECONDS + share * (now - self._began):
            self._kept.append(_Snapshot(numbers, self._copy()))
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
        """Whether the score was first reported earlier than last, and has no snapshot from then."""
        score = self._score()
        if score is None or not any(_equal(value, score) for value in self._scores[:-1]):
            return False
        return not any(self._has(kept.metrics, score) for kept in self._kept[:-1])

    def _name(self) -> str:
        """The metric behind the first objective. W&B derives `acc.max` from reports of `acc`."""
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
        if not all(_equal(metrics[name], self._latest[name]) for name in others):
            return False
        return any(_equal(v, score) for n, v in metrics.items() if self._may_be_score(n, v))

    def _may_be_score(self, name: str, value: float) -> bool:
        """Code may report `val_acc` and return `best_acc`. A round number may be a coincidence."""
        if name == self._name():
            return True
        words, wanted = (set(re.findall("[a-z]+", text.lower())) for text in (name, self._name()))
        is_related = "train" not in words and bool(words & wanted)
        return len(self._scores) <= 1 and (is_related or value != round(value, 2))

    def _drop_excess(self) -> None:
        """Drop the oldest snapshots, and last of all those where some metric was at an extreme."""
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


def _equal(first: float, second: float) -> bool:
    """Whether two numbers are the same, but for a conversion to or from float32."""
    return math.isclose(first, second, rel_tol=1e-7)
