"""Muon (Jordan et al., 2024): momentum whose matrices are orthogonalised before each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

MATRIX_SCALE = 0.2
"""A matrix's rate, as a share of the others'. It makes one `train.lr` suit this and SGD."""
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3


class Muon(torch.optim.Optimizer):
    """Nesterov SGD, but for the groups marked `orthogonal`, whose weight decay is decoupled.

    torch's own takes no convolutions, and keeps its rate as a Python number, which a captured step
    could not change.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float, momentum: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if not (weights := [p for p in group["params"] if p.grad is not None]):
                continue
            for weight in (weight for weight in weights if not self.state[weight]):
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            gradients = [weight.grad for weight in weights]
            buffers = [self.state[weight]["momentum_buffer"] for weight in weights]
            torch._foreach_mul_(buffers, group["momentum"])
            torch._foreach_add_(buffers, gradients)
            updates = list(torch._foreach_add(gradients, buffers, alpha=group["momentum"]))
            if group["orthogonal"]:
                updates = _orthogonalised(updates)
            if decay := group["weight_decay"]:
                # Under momentum, SGD's weight decay acts this much more strongly than it is given.
                torch._foreach_add_(updates, weights, alpha=decay / (1 - group["momentum"]))
            torch._foreach_mul_(updates, group["lr"])
            torch._foreach_sub_(weights, updates)


def _orthogonalised(updates: Sequence[Tensor]) -> list[Tensor]:
    """By Newton-Schulz iterations, on all the updates of one shape at once."""
    places = defaultdict(list)
    for place, update in enumerate(updates):
        places[update.shape].append(place)
    results = list(updates)
    a, b, c = _POLYNOMIAL
    for shape, alike in places.items():
        x = torch.stack([updates[place] for place in alike]).flatten(2)
        rows, columns = x.shape[1:]
        x = x.mT if rows > columns else x
        x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-7)
        for _ in range(_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        x = (x.mT if rows > columns else x) * (MATRIX_SCALE * max(1, rows / columns) ** 0.5)
        for place, result in zip(alike, x, strict=True):
            results[place] = updates[place].copy_(result.reshape(shape))  # in the weight's layout
    return results
