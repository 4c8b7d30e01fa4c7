"""Describe and rebuild the model of a swept script or function that called `inherit`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from evolve.core import Trial
from evolve.core.tensors import Function, users_fault
from evolve.errors import UsageError
from evolve.runs.run import Run
from evolve.sweeps.inheritance import TRANSFER
from evolve.sweeps.parameters import config_of
from evolve.sweeps.tune.layout import Layout
from evolve.version import __version__


class SweptCard(BaseModel):
    """Describes the exported model of a swept script or function, by its config and metrics.

    Changing its fields changes the stored format.
    """

    format: Literal[1] = 1
    evolve: str
    run: str
    trial: int
    metrics: dict[str, float]
    config: dict[str, Any]

    @classmethod
    def of(cls, run: Run, trial: Trial) -> SweptCard:
        if trial.state == "complete" and TRANSFER not in trial.details:
            raise UsageError(
                f"Trial {trial.id} never called inherit, so evolve does not know its model. Add "
                "evolve.inherit(model, example) to your code. Its own files are listed by: evolve "
                "leaderboard --format json"
            )
        sweep = run.settings.sweep
        return cls(
            evolve=__version__,
            run=run.id,
            trial=trial.id,
            metrics=dict(trial.metrics),
            config=Layout.read(sweep.tune).config(config_of(sweep.declared(), trial.genome)),
        )

    @classmethod
    def read(cls, text: str) -> SweptCard | None:
        """Parse `text` as a SweptCard, or return None if it is another kind of card."""
        with suppress(ValidationError):
            return cls.model_validate_json(text)
        return None

    def rebuild(self, build: Function, weights: Mapping[str, Tensor]) -> nn.Module:
        doing = f"Building {self.config} and loading its weights"
        with users_fault(doing, build), torch.random.fork_rng(devices=[]):
            model: nn.Module = build(self.config)
            model.load_state_dict(weights)
        return model.eval()
