"""The recipe's optimiser."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.streams import Stream

MOMENTS = {"sgd": ("momentum_buffer",), "adamw": ("exp_avg", "exp_avg_sq")}
"""What each optimiser keeps for a parameter, in the parameter's shape."""


def make_optimizer(
    parameters: Collection[nn.Parameter], recipe: TrainSettings, foreach: bool
) -> torch.optim.Optimizer:
    """Norms' scales and biases, the parameters of one dimension, decay only if asked."""
    groups = [
        {"params": chosen, "weight_decay": recipe.weight_decay * decays}
        for decays in (True, False)
        if (chosen := [p for p in parameters if (recipe.decay_norms or p.dim() > 1) == decays])
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.lr, recipe.momentum, foreach=foreach)
    return torch.optim.AdamW(groups, recipe.lr, (recipe.momentum, 0.999), foreach=foreach)


def fresh_state(parameter: Tensor, recipe: TrainSettings, stream: Stream) -> dict[str, Tensor]:
    """The state before any step. Giving it at the start spares XLA a graph for the first."""
    state = {name: stream.zeros_like(parameter) for name in MOMENTS[recipe.optimizer]}
    return state | ({"step": torch.tensor(0.0)} if recipe.optimizer == "adamw" else {})
