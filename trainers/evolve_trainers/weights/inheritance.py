"""How a network's weights start: fresh, or from a donor's."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from evolve.core.transfer import Copy, Transfer

NEW_BRANCH_SCALE = 0.2
"""Small enough to leave the donor's function nearly whole, and large enough to learn from."""


def initialise(model: nn.Module, weight_init: str) -> None:
    """Draw fresh weights. Where `lamarckian` has nothing to inherit, it is `kaiming`."""
    if weight_init != "xavier":
        return  # torch's own start for these layers is Kaiming's uniform rule
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


@torch.no_grad()
def inherit(model: nn.Module, donor: Mapping[str, Tensor], transfer: Transfer) -> None:
    """Carry out a transfer on a freshly built model on the host."""
    tensors = model.state_dict()
    for name, copy in transfer.copies.items():
        if copy.source in donor:  # retraining may add an auxiliary head
            _copy(tensors[name], donor[copy.source], copy)
    for name in transfer.damped:
        tensors[name].fill_(NEW_BRANCH_SCALE)
    for name, (target, source, length) in transfer.identities.items():
        block = tensors[name].zero_()[target : target + length, source : source + length, 0, 0]
        block.copy_(torch.eye(length))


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
