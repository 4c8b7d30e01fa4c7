"""The text classification task, which tokenises the texts once for each model and worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

from torch import Tensor

from evolve.settings.training import TrainSettings
from evolve_trainers.devices import Device
from evolve_trainers.tasks.classification import Classification
from evolve_trainers.tasks.task import Batch
from evolve_trainers.text.reading import Texts


class TextTask(Classification):
    """The task of classifying texts, for models that have a `name` and an `encode` method."""

    _tokens: Tensor

    def __init__(self, texts: Texts, device: Device, one_length: bool = False) -> None:
        """Hold the texts. With `one_length`, all batches are padded to the same length."""
        super().__init__(texts.labels, len(texts.info.classes), texts.folds, device)
        self._texts, self._one_length = texts.texts, one_length or device.traces
        self._encoded: dict[str, Tensor] = {}

    def bound(self, model: Any, fold: int) -> Self:
        if model.name not in self._encoded:
            tokens = model.encode(self._texts)
            self._encoded[model.name] = _trimmed(tokens).contiguous()
        task = super().bound(model, fold)
        task._tokens = self._encoded[model.name]
        return task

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
