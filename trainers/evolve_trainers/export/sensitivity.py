"""Choose which layers of a graph stay in float, so that int8 costs under a point of accuracy.

The choice uses training inputs and no labels, so it cannot flatter a validation score. It goes by
the output error: the mean squared change of the outputs, as a share of their variance.
For a regression that is the R² that is lost. A classifier with normally distributed margins loses
about a third of it in accuracy. Unlike a count of changed answers, it is steady on a few dozen
examples, and is not hidden by the wide margins that a network has on its training set.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evolve.core.objectives import Array
from evolve_trainers.export.deployed import Inputs
from evolve_trainers.export.onnx import Graph, Session
from evolve_trainers.export.quantiser import Quantiser

MOST_ERROR = 0.01
"""The largest output error that is accepted."""
_AIM = 0.7
"""The share of `MOST_ERROR` that a choice aims at, so that it holds for similar networks too."""
_RANKING_SHARE = 0.25
"""The share of the batches on which the layers' sensitivities are measured."""


class Choice(NamedTuple):
    """A graph with as many layers in int8 as its accuracy allows."""

    graph: Graph
    layers: frozenset[int]
    """The layers that compute in int8."""
    error: float
    sensitivities: Array | None
    """The output error that each layer adds, unless all could be quantised without asking."""


class OutputError:
    """Measures how far other graphs' outputs are from a float graph's, on fixed batches."""

    def __init__(
        self,
        graph: Graph,
        batches: Sequence[Inputs],
        is_classifier: bool,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """`pause` is called between batches."""
        self._batches, self._is_classifier, self._pause = batches, is_classifier, pause
        self._expected = self._outputs(graph, len(batches))
        self._variances = [float(part.var(dim=0, correction=0).mean()) for part in self._expected]

    def __call__(self, graph: Graph, share: float = 1.0) -> float:
        """Give the error of the graph's worst output, on this share of the batches."""
        errors = []
        found = self._outputs(graph, math.ceil(share * len(self._batches)))
        for one, expected, variance in zip(found, self._expected, self._variances, strict=True):
            change = float((one - expected[: len(one)]).square().mean())
            errors.append(change and change / (variance + 1e-20))
        return float(np.nan_to_num(errors, nan=1e20, posinf=1e20).max(initial=0))

    def _outputs(self, graph: Graph, count: int) -> list[Tensor]:
        session, found = Session(graph, torch.get_num_threads()), []
        for batch in self._batches[:count]:
            self._pause()
            found.append([part.float() for part in session.outputs(batch) if part.dim()])
        outputs = [torch.cat(parts) for parts in zip(*found, strict=True)]
        # Adding a constant to all of an example's logits changes nothing.
        return [o - o.mean(dim=1, keepdim=True) if self._is_classifier else o for o in outputs]


def first_choice(quantiser: Quantiser, sensitivities: Array | None) -> frozenset[int]:
    """Give the layers that are tried first: all, or those that a similar network could bear."""
    if sensitivities is None or len(sensitivities) < len(quantiser.layers):
        return frozenset(quantiser.layers)
    return _least_sensitive(quantiser.layers, sensitivities[: len(quantiser.layers)])


def choose(
    quantiser: Quantiser,
    error_of: OutputError,
    splits: int,
    sensitivities: Array | None = None,
    leeway: float = 1,
) -> Choice:
    """Keep the most sensitive layers in float, until the output error is small enough.

    That is `leeway` times `MOST_ERROR`. The `sensitivities` of a network that begins with the same
    layers save measuring them, which takes two runs for each of the `splits`.
    """
    layers, chosen = quantiser.layers, first_choice(quantiser, sensitivities)
    if sensitivities is not None and len(sensitivities) < len(layers):
        sensitivities = None
    while (error := error_of(graph := quantiser.graph(chosen))) > leeway * MOST_ERROR and chosen:
        if sensitivities is None:
            sensitivities = _measure(quantiser, error_of, splits)
        else:  # they were too hopeful for this choice
            own = sensitivities[: len(layers)][np.isin(layers, list(chosen))].sum()
            sensitivities = sensitivities * error / own
        fewer = _least_sensitive(layers, sensitivities[: len(layers)] / leeway)
        chosen = fewer if fewer < chosen else chosen - {min(chosen)}
    return Choice(graph, chosen, error, sensitivities)


def _least_sensitive(layers: Sequence[int], sensitivities: Array) -> frozenset[int]:
    """Take layers while their errors add up to the aim. Of equal ones, the later come first."""
    order = np.lexsort((-np.arange(len(layers)), sensitivities))
    fitting = order[np.cumsum(sensitivities[order]) <= _AIM * MOST_ERROR]
    return frozenset(layers[place] for place in fitting)


def _measure(quantiser: Quantiser, error_of: OutputError, splits: int) -> Array:
    """Estimate each layer's error, by halving the run of layers with the largest error each time.

    Layers that stay in float are then mostly neighbours, with few conversions between them.
    """

    def measured(places: Collection[int]) -> float:
        graph = quantiser.graph({quantiser.layers[place] for place in places})
        return max(error_of(graph, _RANKING_SHARE), 1e-9)

    errors = {range(len(quantiser.layers)): math.inf}
    for _ in range(splits):
        divisible = [run for run in errors if len(run) > 1 and errors[run] > MOST_ERROR / 4]
        if not divisible:
            break
        del errors[worst := max(divisible, key=errors.__getitem__)]
        middle = len(worst) // 2
        errors |= {half: measured(half) for half in (worst[:middle], worst[middle:])}
    sensitivities = np.zeros(len(quantiser.layers))
    for run, error in errors.items():
        sensitivities[run.start : run.stop] = error / len(run)
    return sensitivities
