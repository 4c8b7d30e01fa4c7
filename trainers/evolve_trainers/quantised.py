"""Give a trial the scores and the latency of its int8 ONNX graph, for `--quantize int8`."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn

from evolve.core import Context, Job, Outcome
from evolve.core.objectives import Array
from evolve.core.quantised import INT8
from evolve_trainers.averaging import Weights
from evolve_trainers.export.conversion import convert
from evolve_trainers.export.deployed import Deployed
from evolve_trainers.export.onnx import Graph
from evolve_trainers.export.quantiser import Quantiser, with_outputs
from evolve_trainers.export.scoring import BATCH, Scorer
from evolve_trainers.export.sensitivity import Choice, choose, first_choice
from evolve_trainers.factory import TrainingFactory
from evolve_trainers.latency import deployed_network, is_worth_timing_again, latency_of_graph
from evolve_trainers.tasks.classification import Classification
from evolve_trainers.tasks.task import Task

Scores = dict[str, float]

_EXAMPLES = 48
"""The training inputs that calibrate a graph. As many others choose its int8 layers."""
_SPLITS = 5
_LEEWAY = 3
"""A trained network may have this many times the usual output error, which costs about a point of
accuracy, if it would otherwise miss the latency limit."""
_LEAST_SHARE = 0.05
"""A network that could have under this share of its weights in int8 gains no speed from it."""
_MOST_SLOWDOWN = 2
"""int8 can slow a network down. One this many times over the limit is not tried in float."""
_NONE: frozenset[int] = frozenset()
_MOST_RESERVED = 0.5
"""The largest share of a trial's time that is kept for quantising and scoring it."""


@dataclass
class Experience:
    """What a worker has learnt from quantising the earlier networks of one pretrained model."""

    sensitivities: Array | None = None
    seconds: float = 1.5
    """The time that quantising and scoring one fold last took."""


class QuantisedTrial:
    """Quantises the network of one job, scores it, and stores the graph to export."""

    def __init__(
        self, factory: TrainingFactory, job: Job, context: Context, experience: Experience
    ) -> None:
        self._factory, self._job, self._context = factory, job, context
        self._experience = experience
        # Only the networks of one pretrained model have the same layers, with similar weights.
        self._shares = factory.space.can_be_probed
        self._sensitivities = experience.sensitivities if self._shares else None
        self._limit_ms = factory.settings.max_latency or math.inf
        self._latencies: dict[tuple[bool, ...], float] = {}
        """The latencies that were measured, by whether each layer was in int8."""

    @cached_property
    def _models(self) -> tuple[nn.Module, Deployed]:
        return deployed_network(self._factory, self._job)

    def expected_latency(self) -> float:
        """Time the untrained network, with the layers in int8 that are likely to end so."""
        return self._first_latency(self._scorer(0).calibrated(convert(self._models[1]), BATCH))

    def context_for_training(self) -> Context:
        """Give the job's context with less time left, so that the int8 scores are in time too."""
        needed = self._experience.seconds * self._factory.task.folds
        allowed = max(_MOST_RESERVED * self._context.seconds_left, 0)
        return cast(Context, _Hurried(self._context, min(needed, allowed)))

    def of_training(
        self, outcome: Outcome, folds: Sequence[Weights], average: Weights | None, test: Task | None
    ) -> Outcome:
        """Replace a training's scores by those of each fold's weights in int8.

        The stored graph has the folds' `average` if there is one, or else the first fold's weights.
        """
        began, scores = time.monotonic(), []
        graph, quantiser = self._calibrated(average or folds[0], 0)
        stored, leeway = self._choose_within_limit(graph, quantiser)
        for fold, trained in enumerate(folds if stored.layers else ()):
            choice = stored
            if fold or average:
                choice = self._choose(*self._calibrated(trained, fold), fold, leeway)
            scores.append(self._scorer(fold).score(choice.graph))
            for name, value in self._scorer(0, test).score(choice.graph).items() if test else ():
                scores[-1][f"test_{name.removeprefix('valid_')}"] = value
        outcome = self._outcome(outcome, scores, quantiser, stored, began)
        self._experience.seconds = (time.monotonic() - began) / len(folds)
        return outcome

    def of_probe(
        self,
        outcome: Outcome,
        weights: Weights,
        heads: Sequence[Sequence[Callable[[Tensor], Tensor]]],
    ) -> Outcome:
        """Replace a probe's scores by those of each fold's `heads` on the int8 features.

        The folds share all but their heads, which stay in float, so one graph serves them all.
        A probe over the latency limit can only teach, and keeps its float scores.
        """
        began, scores = time.monotonic(), []
        graph, quantiser = self._calibrated(weights, 0)
        limit = self._limit_ms
        if limit < math.inf and (latency := self._first_latency(quantiser)) > limit:
            return replace(outcome, metrics={**outcome.metrics, "latency_ms": latency})
        choice = self._remember(self._choose(graph, quantiser))
        if not choice.layers or self._needs_float(quantiser, choice.layers):
            return self._outcome(outcome, [], quantiser, _in_float(graph, choice), began)
        scorers = [self._scorer(fold) for fold in range(len(heads))]
        rows = [torch.from_numpy(scorer.task.fold.valid) for scorer in scorers]
        graph = with_outputs(choice.graph, quantiser.head_inputs)
        batches = (outputs for _, outputs in scorers[0].outputs(graph, torch.cat(rows).numpy()))
        features = [torch.cat(parts).flatten(1) for parts in zip(*batches, strict=True)]
        by_fold = zip(*(read.split([*map(len, rows)]) for read in features), strict=True)
        for scorer, valid, own, read in zip(scorers, rows, heads, by_fold, strict=True):
            logits = torch.stack([head(x) for head, x in zip(own, read, strict=True)]).mean(dim=0)
            scores.append(cast(Classification, scorer.task).score_logits(logits, valid))
        return self._outcome(outcome, scores, quantiser, choice, began)

    def _scorer(self, fold: int, task: Task | None = None) -> Scorer:
        factory, (network, model) = self._factory, self._models
        return Scorer(factory, factory.bound(task or factory.task, network, fold), model)

    def _calibrated(self, weights: Weights, fold: int) -> tuple[Graph, Quantiser]:
        network, model = self._models
        network.load_state_dict(weights)
        graph = convert(model)
        return graph, self._scorer(fold).calibrated(graph, _EXAMPLES)

    def _first_latency(self, quantiser: Quantiser) -> float:
        layers = first_choice(quantiser, self._sensitivities)
        return self._latency(quantiser, _NONE if self._needs_float(quantiser, layers) else layers)

    def _needs_float(self, quantiser: Quantiser, layers: frozenset[int]) -> bool:
        """Tell whether the network misses the limit with these layers in int8, but not in float."""
        is_near = (
            self._limit_ms < self._latency(quantiser, layers) < _MOST_SLOWDOWN * self._limit_ms
        )
        return is_near and self._latency(quantiser, _NONE) <= self._limit_ms

    def _latency(self, quantiser: Quantiser, layers: frozenset[int], again: bool = False) -> float:
        """Give the lowest latency that this trial has measured with these layers in int8."""
        key = tuple(layer in layers for layer in quantiser.layers)
        if again or key not in self._latencies:
            found = latency_of_graph(self._factory, quantiser.graph(layers), self._models[1])
            self._latencies[key] = min(self._latencies.get(key, math.inf), found)
        return self._latencies[key]

    def _choose_within_limit(self, graph: Graph, quantiser: Quantiser) -> tuple[Choice, float]:
        """Choose a trained network's int8 layers, and give the leeway that the limit called for."""
        choice = self._choose(graph, quantiser)
        again = is_worth_timing_again(self._job)
        if self._latency(quantiser, choice.layers, again) <= self._limit_ms:
            return self._remember(choice), 1
        if self._needs_float(quantiser, choice.layers):
            return _in_float(graph, self._remember(choice)), 1
        return self._choose(graph, quantiser, 0, _LEEWAY), _LEEWAY

    def _choose(
        self, graph: Graph, quantiser: Quantiser, fold: int = 0, leeway: float = 1
    ) -> Choice:
        """Choose the int8 layers of a fold's graph, or none if too few could be."""
        error_of = self._scorer(fold).output_error(graph, _EXAMPLES)
        choice = choose(quantiser, error_of, _SPLITS, self._sensitivities, leeway)
        if quantiser.share(choice.layers) < _LEAST_SHARE:
            return _in_float(graph, choice)
        return choice

    def _remember(self, choice: Choice) -> Choice:
        """Keep a choice's sensitivities for the later folds and the worker's later trials."""
        self._sensitivities = choice.sensitivities
        if self._shares and choice.sensitivities is not None:
            self._experience.sensitivities = choice.sensitivities
        return choice

    def _outcome(
        self,
        outcome: Outcome,
        scores: Sequence[Scores],
        quantiser: Quantiser,
        choice: Choice,
        began: float,
    ) -> Outcome:
        """Time and store the chosen graph, and put the folds' `scores` into the outcome.

        With no `scores`, the graph is wholly in float, and the outcome keeps its float scores.
        """
        latency = self._latency(quantiser, choice.layers)
        self._context.save_blob(INT8, choice.graph.SerializeToString(), ".onnx")
        in_float = outcome.details.get("folds", [outcome.metrics])
        scores = scores or in_float
        facts = {
            "share": round(quantiser.share(choice.layers), 4),
            "output_error": float(f"{choice.error:.3g}"),
            "float_scores": [{name: fold[name] for name in scores[0]} for fold in in_float],
            "seconds": round(time.monotonic() - began, 3),
        }
        details: dict[str, Any] = {**outcome.details, INT8: facts}
        if len(scores) > 1:
            details["folds"] = [{**a, **b} for a, b in zip(in_float, scores, strict=True)]
        means = {name: statistics.fmean(fold[name] for fold in scores) for name in scores[0]}
        metrics = {**outcome.metrics, **means, "latency_ms": latency}
        return replace(outcome, metrics=metrics, details=details)


def _in_float(graph: Graph, choice: Choice) -> Choice:
    """Replace a choice of int8 layers by the float graph, and keep its sensitivities."""
    return Choice(graph, _NONE, 0.0, choice.sensitivities)


class _Hurried:
    """Wraps a job's context, and keeps back some of its seconds."""

    def __init__(self, context: Context, reserved: float) -> None:
        self._context, self._reserved = context, reserved

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    @property
    def seconds_left(self) -> float:
        return self._context.seconds_left - self._reserved
