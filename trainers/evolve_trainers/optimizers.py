"""The recipe's optimiser."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.streams import Stream

MOMENTS = {"sgd": ("momentum_buffer",), "adamw": ("exp_avg", "exp_avg_sq")}
"""What each optimiser keeps for a parameter, in the parameter's shape."""


def make_optimizer(model: nn.Module, recipe: TrainSettings, foreach: bool) -> torch.optim.Optimizer:
    """An optimiser of what is not frozen, each of whose groups has an `lr_scale`.

    Norms' scales and biases, the parameters of one dimension, decay only if asked. The head is
    what the model's `get_classifier` gives, as in timm.
    """
    head = set(getattr(model, "get_classifier", nn.Identity)().parameters())
    kinds: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            decay = recipe.weight_decay * (recipe.decay_norms or parameter.dim() > 1)
            scale = recipe.head_lr_scale if parameter in head else 1.0
            kinds.setdefault((decay, scale), []).append(parameter)
    groups = [
        {"params": parameters, "weight_decay": decay, "lr_scale": scale}
        for (decay, scale), parameters in kinds.items()
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.lr, recipe.momentum, foreach=foreach)
    return torch.optim.AdamW(groups, recipe.lr, (recipe.momentum, 0.999), foreach=foreach)


def fresh_state(parameter: Tensor, recipe: TrainSettings, stream: Stream) -> dict[str, Tensor]:
    """The state before any step. Giving it at the start spares XLA a graph for the first."""
    state = {name: stream.zeros_like(parameter) for name in MOMENTS[recipe.optimizer]}
    return state | ({"step": torch.tensor(0.0)} if recipe.optimizer == "adamw" else {})
