"""Keeps track of the models that a trial has given to `evolve.inherit`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evolve.core.objectives import Objective
from evolve.files.safetensors import metadata_of, with_metadata
from evolve.plugins import TRACKED_MODEL, load_reference
from evolve.sweeps.inside.evolve_generators import Generators
from evolve.sweeps.snapshots import Snapshots, Weights
from evolve.sweeps.timing import LATENCY, Timing
from evolve.sweeps.unreported import UnreportedScores

WEIGHTS = "weights"
"""The blob name of a trial's first model. Further models are `weights-1` and so on."""
SUFFIX = ".safetensors"
COSTS = ("flops", "params")
TRAINABLE = "trainable_params"
TRANSFER = "transfer"
"""A key that is in `Trial.details` exactly when the trial called `inherit`."""
STATES = "evolve_generators"
"""The key in the first model's metadata for the lineage's `Generators.states`."""
DATA = "evolve_data"
"""The key in the first model's metadata for the digests of a swept function's data."""

Blobs = Iterator[tuple[str, bytes]]


@dataclass
class Summary:
    """The share inherited, cost and warnings of the first model that a trial gave `inherit`."""

    share: float
    cost: dict[str, int]
    details: dict[str, Any]
    warnings: list[str] = field(default_factory=list)
    latency_ms: float | None = None


class Models:
    """Tracks the models that a trial gives `inherit`. The nth inherits from the donor's nth.

    `fetch` returns one of the donor's blobs by name, or None. With `timing`, the first model's
    latency is measured.
    """

    def __init__(
        self,
        fetch: Callable[[str], bytes | None],
        generators: Generators,
        objectives: Sequence[Objective],
        timing: Timing | None = None,
    ) -> None:
        self._fetch, self._generators, self._timing = fetch, generators, timing
        self._models: dict[str, Any] = {}
        supplied = (*COSTS, TRAINABLE, LATENCY, "seconds")
        self._objectives = [o for o in objectives if o.name not in supplied]
        self._snapshots = Snapshots(self._objectives, self._copy)
        self._unreported: UnreportedScores | None = None
        self._recounted = False
        self.summary: Summary | None = None

    def inherit(self, model: Any, example: Any) -> float:
        """Copy the donor's matching weights into `model`, and return the share inherited."""
        name = f"{WEIGHTS}-{len(self._models)}" if self._models else WEIGHTS
        tracked = load_reference(TRACKED_MODEL)(model, example)
        summary: Summary = tracked.start_from(self._fetch(name), self._fetch)
        summary.cost[TRAINABLE] = tracked.trainable_params()
        if self._timing is not None and not self._models:
            plain, arguments = tracked.with_example()
            summary.latency_ms = self._timing.measure(plain, arguments, summary.warnings)
        self._models[name], self.summary = tracked, self.summary or summary
        if self._objectives and self._unreported is None:
            self._unreported = UnreportedScores(self._objectives[0], self._models)
        self._generators.after_inherit()
        return summary.share

    def hear(self, metrics: Mapping[str, Any]) -> None:
        """Handle a report or the final metrics, copying the weights if they may be needed."""
        if self.summary is not None:
            self._recount()
            self._snapshots.hear(metrics)
            if self._snapshots.is_reported:
                self.close()

    def close(self) -> None:
        """Stop watching the code's optimisers."""
        if self._unreported is not None:
            self._unreported.close()

    def blobs(self) -> Blobs:
        """Yield the weights that earned the trial's score, or else the weights as they are now."""
        if self.summary is None:
            return
        self._recount()
        if self._snapshots.lost_the_score():
            self.summary.warnings.append(
                "The score is that of an earlier report, whose weights were too costly to keep, so "
                "the last ones are stored. Report less often, or load those weights at the end."
            )
        if self._generators.seeds.replaced:
            self.summary.warnings.append(
                "A seed differed from the donor's, so the donor's was used, to keep its split. "
                "Seed with trial.seed, or mark a parameter that sets the seed `inherit: false`."
            )
        earned, given = self._earned() or {}, set()
        for name, model in self._models.items():
            try:
                for blob, content in model.blobs(name, earned.get(name)):
                    if blob not in given:  # models may share a frozen base
                        given.add(blob)
                        yield blob, content
            except ValueError as fault:
                self.summary.warnings.append(f"A model's weights were not stored: {fault}.")

    def _earned(self) -> Mapping[str, Weights] | None:
        score = self._snapshots.unreported_score()
        found = self._unreported.earned(score) if self._unreported and score is not None else None
        return found or self._snapshots.earned()

    def _copy(self) -> dict[str, Weights]:
        return {name: model.copy() for name, model in self._models.items()}

    def _recount(self) -> None:
        """Recount trainable parameters once, since code may freeze layers after `inherit`."""
        if self.summary is not None and not self._recounted:
            self._recounted, cost = True, self.summary.cost
            cost[TRAINABLE] = self._models[WEIGHTS].trainable_params() or cost[TRAINABLE]


def with_notes(blobs: Iterable[tuple[str, bytes]], notes: Mapping[str, Any]) -> Blobs:
    """Yield the blobs, with each note added as JSON to the metadata of the first model's."""
    for name, content in blobs:
        if name == WEIGHTS:
            texts = {key: json.dumps(note, separators=(",", ":")) for key, note in notes.items()}
            yield name, with_metadata(content, texts)
        else:
            yield name, content


def note_in(weights: bytes | None, key: str) -> str:
    """Return a note from the metadata of a donor's first model, as JSON. It may be empty."""
    return (metadata_of(weights) if weights else {}).get(key, "{}")
