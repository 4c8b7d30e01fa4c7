"""The text classification task, which tokenises the texts once for each model and worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from evolve.settings.training import TrainSettings
from evolve_trainers.data.folds import shuffled
from evolve_trainers.devices import Device
from evolve_trainers.tasks.classification import Classification
from evolve_trainers.tasks.task import Batch
from evolve_trainers.text.reading import Texts

_SORTED_TOGETHER = 512
"""This many texts are sorted by length before they are batched, which halves the padding."""
_COUNTED, _QUANTILES = 1000, 25
"""A probe counts the tokens of this many texts, and reports this many quantiles of the counts."""


class TextTask(Classification):
    """The task of classifying texts, for models that have a `name`, `max_length` and `encode`."""

    _tokens: Tensor
    _lengths: NDArray[np.int64]

    def __init__(self, texts: Texts, device: Device, one_length: bool = False) -> None:
        """Hold the texts. With `one_length`, all batches are padded to the same length."""
        super().__init__(texts.labels, len(texts.info.classes), texts.folds, device)
        self._texts, self._one_length = texts.texts, one_length or device.traces
        self._encoded: dict[tuple[str, int], tuple[Tensor, NDArray[np.int64]]] = {}

    def bound(self, model: Any, fold: int) -> Self:
        if (key := (model.name, model.max_length)) not in self._encoded:
            tokens = _trimmed(model.encode(self._texts)).contiguous()
            self._encoded[key] = tokens, (tokens[..., 0] >= 0).sum(dim=1).numpy()
        task = super().bound(model, fold)
        task._tokens, task._lengths = self._encoded[key]
        return task

    def facts(self, model: Any) -> dict[str, Any]:
        rows = self.fold.train[shuffled(len(self.fold.train))[:_COUNTED]]
        counts = model.count_tokens([self._texts[row] for row in rows])
        quantiles = np.quantile(counts, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
        return {"token_counts": np.ceil(quantiles).astype(int).tolist()}

    def in_batch_order(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return rows[np.lexsort((self._lengths[rows], np.arange(len(rows)) // _SORTED_TOGETHER))]

    def _draw(
        self, rows: NDArray[np.int64], recipe: TrainSettings, rng: np.random.Generator
    ) -> NDArray[np.int64]:
        steps = self.steps_per_epoch(recipe)
        batches = self.in_batch_order(rows[: steps * recipe.batch_size]).reshape(steps, -1)
        return rng.permutation(batches).reshape(-1, 1)

    def deterministic(self, recipe: TrainSettings) -> bool:
        return bool(recipe.cache_frozen and (recipe.frozen or recipe.freeze_alpha))

    def fetch(self, draws: Sequence[Tensor], recipe: TrainSettings) -> Iterator[Sequence[Tensor]]:
        # Padding costs as much as words, but graphs and the cache need a single length.
        graphs = self._one_length or recipe.compile or recipe.capture == "always"
        for drawn in draws:
            tokens = self._tokens[drawn[:, 0].clamp(min=0)]
            yield drawn[:, 0], tokens if graphs or self.deterministic(recipe) else _trimmed(tokens)

    def batch(self, fetched: Sequence[Tensor], recipe: TrainSettings) -> Batch:
        rows, tokens = fetched
        return Batch(tokens, self._targets(rows), rows.clamp(min=0))


def _trimmed(tokens: Tensor) -> Tensor:
    return tokens[:, : int((tokens[..., 0] >= 0).sum(dim=1).max())]
