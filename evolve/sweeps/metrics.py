"""Sorts what a script or function logs into a trial's curves, final metrics and warnings."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from evolve.core.job import SEED, Context, Job, Outcome
from evolve.core.objectives import Objective
from evolve.errors import EvolveError
from evolve.sweeps.config import swept_run
from evolve.sweeps.inheritance import COSTS, Summary
from evolve.sweeps.inside.evolve_channel import leaves
from evolve.sweeps.numbers import as_number
from evolve.sweeps.space import SECONDS, continued
from evolve.sweeps.timing import LATENCY, Timing

MAX_NAMES = 1000
_POINTS_PER_DOUBLING = 256
_VARIES = object()


class Metrics:
    """Collects one attempt's metrics. Curves other than the objectives' are thinned."""

    def __init__(self, context: Context, config: Mapping[str, Any], job: Job) -> None:
        self._context, self._job = context, job
        self._inheritance: Summary | None = None
        self.counted = set(COSTS if swept_run(context.workload.settings).build else ())
        """The names of the metrics that evolve counts itself, such as `flops`."""
        self.latency_ms = job.latency_ms
        self.counted.update([LATENCY] if self.latency_ms else [])
        self.timing = None if self.latency_ms else Timing.of(context.workload.settings)
        """How `inherit` must time the model, if the run needs a latency and has none for it."""
        named = context.workload.settings.objectives or context.workload.space.objectives
        self.directed = [Objective.parse(text) for text in named]
        """The objectives with their directions."""
        self.objectives = [objective.name for objective in self.directed]
        self.listener: Callable[[Mapping[str, float]], None] | None = None
        """A callback that gets the numbers of each report, and the final metrics."""
        self._swept = dict(leaves(config))
        self._began = time.monotonic()
        self._counts: Counter[str] = Counter()
        self._final: dict[str, float] = {}
        self._stated: dict[str, Any] = {}
        """The value that the code has logged for each swept parameter."""
        self._unreadable: dict[str, str] = {}
        """For each objective whose latest value was not a number, the text that was given."""
        self.warnings: list[str] = []

    @property
    def missing(self) -> list[str]:
        """The names of the objectives that have no value yet."""
        return [name for name in self.objectives if name not in self._with_costs()]

    def _with_costs(self) -> dict[str, float]:
        return {**(self._inheritance.cost if self._inheritance else {}), **self._final}

    @property
    def stopped(self) -> bool:
        """Whether the trial was stopped. What its code logs after that does not count."""
        return self._context.should_stop

    def log(self, values: Mapping[str, Any]) -> bool:
        """Add a point to the curves, and return whether the trial should stop."""
        if self.stopped:
            return True
        numbers = self.summarise(values)
        self._counts.update(numbers.keys())
        kept = {n: v for n, v in numbers.items() if n in self.objectives or _keep(self._counts[n])}
        return self._context.report(kept) if kept else False

    def log_printed(self, texts: Mapping[str, str]) -> None:
        """Log printed metrics. A parameter that is printed is only compared with its value."""
        numbers = {n: v for n, text in texts.items() if (v := as_number(text)) is not None}
        self.note_logged_settings(numbers, printed=True)
        self.log({n: v for n, v in texts.items() if n in self.objectives or n not in self._swept})

    def summarise(self, values: Mapping[str, Any]) -> dict[str, float]:
        """Update the trial's final metrics with `values`, and return those that are numbers."""
        self.note_logged_settings(values)
        numbers = {
            name: number
            for name, value in values.items()
            if (number := as_number(value)) is not None
            if len(self._final) < MAX_NAMES or name in self._final or name in self.objectives
        }
        for name in values.keys() & (set(self.objectives) - {SECONDS}):
            # A word such as "n/a" stands for no value, and must not undo an earlier one.
            if name in numbers:
                self._unreadable.pop(name, None)
            elif name not in self._final or any(map(str.isdigit, str(values[name]))):
                self._unreadable[name] = str(values[name])
        self._final.update(numbers)
        if self.listener is not None:
            self.listener(numbers)
        return numbers

    def note_inheritance(self, summary: Summary | None) -> None:
        """Record the summary from `inherit`. Costs that the code reports override its counts.

        Raises OverLatencyLimit if the model is too slow.
        """
        if summary is not None:
            self._inheritance = summary
            self.latency_ms = self.latency_ms or summary.latency_ms
            self.counted.update(summary.cost, [LATENCY] if self.latency_ms else [])
            if self.timing is not None:
                self.timing.check(self.latency_ms)

    def note_logged_settings(self, values: Mapping[str, Any], printed: bool = False) -> None:
        """Note parameters that the code logs. One whose value changes is taken for a schedule."""
        for name in values.keys() & self._swept.keys():
            value, swept = values[name], self._swept[name]
            if printed and _rounds_to(swept, value):
                value = swept
            if self._stated.setdefault(name, value) != value:
                self._stated[name] = _VARIES

    def outcome(
        self, unread: Mapping[str, Any] | None = None, facts: Mapping[str, Any] | None = None
    ) -> Outcome:
        """Build the trial's outcome. `unread` holds settings given to W&B and never read back."""
        for name, text in () if self.stopped else self._unreadable.items():
            raise EvolveError(
                f"{name} was given as {text!r:.60}, which is not one number beyond doubt. Write "
                "it plainly, as in 1234.5 or 1.2e-3, with no comma or unit."
            )
        final = ({LATENCY: self.latency_ms} if self.latency_ms else {}) | self._with_costs()
        if SECONDS in self.missing:
            final[SECONDS] = round(time.monotonic() - self._began, 3)
        warnings = self.warnings + [
            f"The code logged {name} as {value!r}, which is not the value that it was given. If it "
            f"ignores that value, sweeping {name} changes nothing."
            for name, value in {**(unread or {}), **self._stated}.items()
            if name in self._swept and _contradicts(value, self._swept[name])
        ]
        epochs, details = max(self._counts[name] for name in self.objectives), dict(facts or {})
        budget, share = self._job.budget, None if continued(self._job) else 0.0
        if self._inheritance is not None:
            # Code that only returns its score has trained all the same, and so aged its lineage.
            epochs, share = max(epochs, 1), self._inheritance.share or share
            details |= self._inheritance.details
            warnings += self._inheritance.warnings
        if self._inheritance is not None or self._job.keep == "state":
            details[SEED] = self._job.lineage_seed
        # After a checkpoint there are earlier points too, which only the controller can count.
        resumed = self._job.checkpoint is not None
        retraining = swept_run(self._context.workload.settings).retrain.sources
        if retraining and budget and not resumed and epochs != budget.epochs:
            warnings.append(
                f"The code was asked for {budget.epochs:g} epochs, and reported {epochs} time(s). "
                "Have it train for trial.epochs, or a script for EVOLVE_EPOCHS, when that is set."
            )
        details |= {"warnings": warnings} if warnings else {}
        return Outcome(final, None if resumed else epochs, share, details)


def _keep(count: int) -> bool:
    """Return whether to keep a curve's nth point. Long curves are thinned more and more."""
    return count % (1 << max((count // _POINTS_PER_DOUBLING).bit_length() - 1, 0)) == 0


def _contradicts(stated: Any, swept: Any) -> bool:
    if stated is _VARIES or isinstance(swept, list | None):
        return False
    try:
        # allows float32 rounding
        return not math.isclose(float(stated), float(swept), rel_tol=1e-6)
    except (ValueError, OverflowError):
        # A number logged under a text parameter's name is a metric: `loss` beside `loss: mse`.
        return isinstance(stated, str) and stated.lower() != str(swept).lower()


def _rounds_to(exact: Any, printed: float) -> bool:
    digits = Decimal(repr(printed)).as_tuple().exponent
    return isinstance(exact, float) and isinstance(digits, int) and round(exact, -digits) == printed
