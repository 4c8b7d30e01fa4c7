"""Batch normalisation over all ranks' examples, so that more devices change no result."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

_PLAIN = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class _SumOverRanks(torch.autograd.Function):
    """Sums a tensor across ranks, differentiably. torch has deprecated its own function for it."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, group: Any) -> Tensor:
        context.group = group
        return _summed(tensor, group)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _summed(gradient, context.group), None


def _summed(tensor: Tensor, group: Any) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group)
    return total


def synchronise(model: nn.Module, device: torch.device) -> None:
    """Make the model's batch norms use all ranks' examples. Its tensors keep their names."""
    for name, norm in list(model.named_modules()):
        if not isinstance(norm, _PLAIN):
            continue
        if type(norm) in _PLAIN and device.type == "cuda":
            model.set_submodule(name, nn.SyncBatchNorm.convert_sync_batchnorm(norm))
        elif type(norm) in _PLAIN or hasattr(norm, "act"):
            vars(norm)["forward"] = partial(_forward, norm, None)


def share_within(model: nn.Module, group: Any) -> None:
    """Make batch norms share their statistics within `group`, replacing any earlier group."""
    for norm in model.modules():
        if isinstance(norm, _PLAIN) and (type(norm) in _PLAIN or hasattr(norm, "act")):
            vars(norm)["forward"] = partial(_forward, norm, group)


def _forward(
    norm: nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d, group: Any, x: Tensor
) -> Tensor:
    """Normalise over all ranks where SyncBatchNorm cannot: on the CPU, or in timm's fused norms."""
    if not norm.training:
        return type(norm).forward(norm, x)
    axes, shape = [0, *range(2, x.dim())], [1, -1] + [1] * (x.dim() - 2)
    wide = x.float()
    variance, mean = torch.var_mean(wide, axes, correction=0)
    here = torch.stack([torch.ones_like(mean), mean, variance + mean.double() ** 2])
    count, total, squares = _SumOverRanks.apply(here * (x.numel() // len(mean)), group)  # type: ignore[no-untyped-call]
    mean, variance = total / count, squares / count - (total / count) ** 2
    if norm.running_mean is not None and norm.running_var is not None:
        with torch.no_grad():
            norm.running_mean.lerp_(mean.float(), norm.momentum or 0.1)
            norm.running_var.lerp_((variance * count / (count - 1)).float(), norm.momentum or 0.1)
            norm.get_buffer("num_batches_tracked").add_(1)
    y: Tensor = (wide - mean.float().view(shape)) * (variance + norm.eps).rsqrt().float().view(
        shape
    )
    if norm.affine:
        y = y * norm.weight.view(shape) + norm.bias.view(shape)
    for after in ("drop", "act"):
        y = getattr(norm, after, nn.Identity())(y)
    return y.to(x.dtype)
