"""Finds the best epoch's weights in code that returns that epoch's score without reporting it.

Such code keeps its scores in variables, such as `best` or `val_losses`. They are read before each
step of an optimiser, when the weights are still those that were last validated.
"""

from __future__ import annotations

import math
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any

from evolve.core.objectives import Objective
from evolve.sweeps.inside.evolve_seeds import calling_frames
from evolve.sweeps.numbers import as_number
from evolve.sweeps.snapshots import Weights, same_score

_BEST = {"best", "lowest", "highest"}
_SCORES = {"val", "valid", "validation", "eval", "test", "score", "scores", "history", "accs"}
_SCORES |= {"accuracies", "losses", "errors"}
_NO_SCORES = {"train", "training", "batch", "size", "frac", "fraction", "ratio", "share", "split"}
_FREE_SECONDS, _SHARE = 1.0, 0.05
"""The time that copies may take, and the share of the rest, unless a variable is named `best`."""


class UnreportedScores:
    """Keeps the weights from when each of the code's score variables had its best value.

    `models` holds the trial's tracked models by name.
    """

    def __init__(self, objective: Objective, models: Mapping[str, Any]) -> None:
        self._objective, self._models = objective, models
        self._seen: dict[str, Any] | None = None
        self._kept: dict[str, tuple[float, Mapping[str, Weights]]] = {}
        self._began, self._spent = time.monotonic(), 0.0
        self._thread, self._hooks = threading.get_ident(), ExitStack()
        optimisers = sys.modules["torch.optim.optimizer"]
        for register, action in (
            (optimisers.register_optimizer_step_pre_hook, self._before_step),
            (optimisers.register_optimizer_step_post_hook, self._after_step),
        ):
            self._hooks.callback(register(self._hook(action)).remove)

    def close(self) -> None:
        """Stop reading the code's variables."""
        self._hooks.close()

    def earned(self, score: float) -> Mapping[str, Weights] | None:
        """Return the weights that had `score`, unless the code has loaded others itself."""
        if any(model.changed_since_step() for model in self._models.values()):
            return None
        for name in sorted(self._kept, key=lambda name: not _words(name) & _BEST):
            value, weights = self._kept[name]
            forms = (value, -value, 1 - value, 100 * value) if _words(name) & _BEST else (value,)
            if any(same_score(form, score) for form in forms):
                return weights
        return None

    def _hook(self, action: Callable[[], None]) -> Callable[..., None]:
        is_compiling = sys.modules["torch"].compiler.is_compiling

        def hook(*_: Any) -> None:
            if not is_compiling() and threading.get_ident() == self._thread:
                action()

        return hook

    def _after_step(self) -> None:
        for model in self._models.values():
            model.note_step()

    def _before_step(self) -> None:
        before, self._seen = self._seen, dict(_score_variables())
        improved = {}
        for name, held in self._seen.items():
            is_best = bool(_words(name) & _BEST)
            # Before the first step a variable is likely to be a setting, and not a score.
            if not is_best if before is None else before.get(name) is held:
                continue
            value = as_number(held.item() if hasattr(held, "item") else held)
            if not value or not math.isfinite(value):
                continue
            loss, old = self._objective.loss, self._kept.get(name, (None,))[0]
            if old is None or (value != old if is_best else loss(value) < loss(old)):
                improved[name] = value
        now = time.monotonic()
        has_time = self._spent <= _FREE_SECONDS + _SHARE * (now - self._began)
        if improved and (has_time or any(_words(name) & _BEST for name in improved)):
            weights = {name: model.copy_at_step() for name, model in self._models.items()}
            self._kept |= {name: (value, weights) for name, value in improved.items()}
            self._spent += time.monotonic() - now


def _score_variables() -> Iterator[tuple[str, Any]]:
    """Yield the swept code's numbers that are named like scores, and the ends of such lists."""
    for frame in calling_frames(skipped=__file__):
        if "-packages" in frame.f_code.co_filename:
            continue
        for name, value in list(frame.f_locals.items()):
            if _words(name) & (_BEST | _SCORES) and not _words(name) & _NO_SCORES:
                last = value[-1] if isinstance(value, list) and value else value
                is_scalar = isinstance(last, float) or getattr(last, "shape", None) == ()
                if is_scalar and not getattr(last, "requires_grad", False):
                    yield name, last


@cache
def _words(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in re.findall("[A-Z]?[a-z]+", name))
