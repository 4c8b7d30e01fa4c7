"""Start a built-in network's weights afresh, or from a donor's by its space's plan."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from evolve.core.transfer import Copy, Ranking, Transfer

NEW_BRANCH_SCALE = 0.2
"""A new branch's starting scale. It nearly keeps the donor's function, and still learns."""


def initialise(model: nn.Module, weight_init: str) -> None:
    """Initialise a model's weights by Xavier's rule if `weight_init` says so.

    Otherwise they keep torch's Kaiming initialisation.
    """
    if weight_init != "xavier":
        return  # torch's own start for these layers is Kaiming's uniform rule
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


@torch.no_grad()
def inherit(model: nn.Module, donor: Mapping[str, Tensor], transfer: Transfer) -> None:
    """Copy a donor's weights into a freshly built model on the host, as `transfer` plans."""
    tensors, donor = model.state_dict(), _ranked(donor, transfer.rankings)
    for name, copy in transfer.copies.items():
        if copy.source in donor:  # retraining may add an auxiliary head
            _copy(tensors[name], donor[copy.source], copy)
    for name in transfer.damped:
        tensors[name].fill_(NEW_BRANCH_SCALE)
    for name, (target, source, length) in transfer.identities.items():
        kernels = tensors[name].zero_()[target : target + length, source : source + length]
        kernels[:, :, kernels.shape[2] // 2, kernels.shape[3] // 2] = torch.eye(length)
    for name in transfer.silenced:
        tensors[name].zero_()
    for name, before in transfer.passing.items():
        # In training a norm uses its batch's moments, so it is the identity only as far as its
        # bias and scale restore them.
        mean, variance = _rectified(tensors[f"{before}.bias"], tensors[f"{before}.weight"])
        tensors[f"{name}.running_mean"].copy_(mean)
        tensors[f"{name}.running_var"].copy_(variance)
        tensors[f"{name}.bias"].copy_(mean)
        norm = cast(nn.BatchNorm2d, model.get_submodule(name))
        tensors[f"{name}.weight"].copy_((variance + norm.eps).sqrt())


def _rectified(mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of a normal variable after a ReLU."""
    spread = scale.abs().clamp(min=1e-6)
    ratio = mean / spread
    share, density = torch.special.ndtr(ratio), (-(ratio**2) / 2).exp() / math.sqrt(2 * math.pi)
    first = mean * share + spread * density
    second = (mean**2 + spread**2) * share + mean * spread * density
    return first, (second - first**2).clamp(min=0)


def _ranked(donor: Mapping[str, Tensor], rankings: tuple[Ranking, ...]) -> dict[str, Tensor]:
    """Sort the donor's channels by importance, which leaves its function as it was."""
    ranked = dict(donor)
    for rows, readers, norms in rankings:
        size = sum(donor[f"{n}.weight"] ** 2 + donor[f"{n}.bias"].relu() ** 2 for n in norms)
        use = sum(donor[name].transpose(0, 1).flatten(1).square().sum(1) for name in readers)
        order = torch.as_tensor(size * use).argsort(descending=True, stable=True)
        ranked |= {name: ranked[name][order] for name in rows}
        ranked |= {name: ranked[name][:, order] for name in readers}
    return ranked


def _copy(child: Tensor, donor: Tensor, copy: Copy) -> None:
    if child.shape == donor.shape and all(
        axis == ((0, 0, size),) for axis, size in zip(copy.axes, child.shape, strict=True)
    ):
        child.copy_(donor)
        return
    targets, sources = [], []
    for axis, spans in enumerate(copy.axes):
        shape = [-1 if other == axis else 1 for other in range(child.dim())]
        targets.append(torch.cat([torch.arange(t, t + n) for t, _, n in spans]).view(shape))
        sources.append(torch.cat([torch.arange(s, s + n) for _, s, n in spans]).view(shape))
    child[targets[0].flatten()] = 0
    child[tuple(targets)] = donor[tuple(sources)]
