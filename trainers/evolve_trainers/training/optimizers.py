"""Build the optimiser that the `train` settings name."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.devices import Device
from evolve_trainers.training.muon import Muon, Packing

MOMENTS = {
    "sgd": ("momentum_buffer",),
    "muon": ("momentum_buffer",),
    "adamw": ("exp_avg", "exp_avg_sq"),
}
"""The names of the state tensors that each optimiser keeps for every parameter."""

# The first steps are eager on purpose, and for a fused optimiser `capturable` costs nothing.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")


def make_optimizer(
    model: nn.Module, recipe: TrainSettings, fused: bool, packing: Packing | None = None
) -> torch.optim.Optimizer:
    """Build an optimiser for the parameters that are not frozen. Each group has an `lr_scale`.

    Norms' scales and biases, the parameters of one dimension, decay only if asked. The head is
    what the model's `get_classifier` gives, as in timm.
    """
    head = set(getattr(model, "get_classifier", nn.Identity)().parameters())
    kinds: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            decay = recipe.weight_decay * (recipe.decay_norms or parameter.dim() > 1)
            scale = recipe.head_lr_scale if parameter in head else 1.0
            # A depthwise convolution's rows are separate filters, and not one linear map.
            hidden = parameter.dim() > 1 and parameter.shape[1] > 1 and parameter not in head
            orthogonal = hidden and recipe.optimizer == "muon"
            kinds.setdefault((decay, scale, orthogonal), []).append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": parameters, "weight_decay": decay, "lr_scale": scale, "orthogonal": orthogonal}
        for (decay, scale, orthogonal), parameters in kinds.items()
    ]
    if recipe.optimizer == "muon":
        return Muon(groups, recipe.lr, recipe.momentum, packing or Packing())
    options: dict[str, Any] = {"fused": True} if fused else {"foreach": False}
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.lr, recipe.momentum, **options)
    options["capturable"] = fused and groups[0]["params"][0].is_cuda
    return torch.optim.AdamW(groups, recipe.lr, (recipe.momentum, 0.999), **options)


def fresh_state(parameter: Tensor, recipe: TrainSettings, device: Device) -> dict[str, Tensor]:
    """Make a parameter's optimiser state ahead of the first step, which is then like all others."""
    state = {name: device.zeros_like(parameter) for name in MOMENTS[recipe.optimizer]}
    if recipe.optimizer == "adamw":
        state["step"] = torch.zeros((), device=parameter.device if device.fused else "cpu")
    return state
