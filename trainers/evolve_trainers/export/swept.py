"""Export and rebuild the model of a swept script or function that called `inherit`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from evolve.core import Trial
from evolve.core.tensors import Function, users_fault
from evolve.errors import UsageError
from evolve.runs.run import Run
from evolve.sweeps.example import restore
from evolve.sweeps.inheritance import TRANSFER
from evolve.sweeps.networks import load_build
from evolve.sweeps.parameters import config_of
from evolve.sweeps.tune.layout import Layout
from evolve.version import __version__
from evolve_trainers.export import onnx
from evolve_trainers.weights.examples import as_arguments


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


def write_onnx(
    run: Run, card: SweptCard, weights: Mapping[str, Tensor], build: Any, path: Path
) -> None:
    """Rebuild a sweep's model from its weights, and export it to an ONNX file.

    Its inputs are named as the arguments of `forward`, and take a batch of any size.
    """
    sweep = run.settings.sweep
    if sweep.example is None:
        raise UsageError(
            "ONNX needs the network, and this sweep was given no build= and example=. Use --format "
            "safetensors, load those weights into your model, and call torch.onnx.export."
        )
    model = card.rebuild(load_build(build or run.settings.build, sweep), weights)

    def batch(dtype: str, shape: list[int]) -> Tensor:
        # torch takes a size of 1 for a constant.
        return torch.ones([max(n, 2) for n in shape[:1]] + shape[1:], dtype=getattr(torch, dtype))

    arguments = as_arguments(model, restore(sweep.example, batch))
    onnx.convert_with_any_batch(model, arguments, card, path)
