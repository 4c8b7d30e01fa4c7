"""Applying the kernels to a network from outside, by giving its modules other `forward` methods.

The modules and their tensors stay as they are, so weights, inheritance and exports do not change.
Whatever a kernel does not cover runs torch's operator.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

NAMES = ("norm", "depthwise", "pool", "dense", "augment")
_MOST_NUMBERS = 1 << 30
"""The most elements in a tensor that a kernel accepts, since its offsets have 32 bits."""


@dataclass(frozen=True)
class Kernels:
    """The kernels that have passed their check on a device, for maps of the type `dtype`."""

    dtype: torch.dtype
    working: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    failures: Mapping[str, str] = field(default_factory=dict)
    """The error message of each kernel that failed its check, by the kernel's name."""

    @classmethod
    def checked(cls, device: torch.device, dtype: torch.dtype) -> Kernels:
        """Compile each kernel and compare it with torch. Failures are recorded, and not raised."""
        working, failures = {}, {}
        for name in NAMES:
            try:
                from evolve_trainers.kernels.checking import Checker

                working[name] = Checker(device, dtype).verified(name)
            except Exception as error:  # Triton may be absent, or lack a C compiler
                # Triton's errors quote the source first, and end with the cause.
                cause = str(error).strip().rpartition("\n")[2][:200]
                failures[name] = f"{type(error).__name__}: {cause}"
        return cls(dtype, working, failures)

    def fuse(self, model: nn.Module) -> None:
        """Make the model use the kernels from now on. It must then compute in `dtype`.

        A module may have a method `residual_form(x)` that describes its forward pass. That gives
        the layers to run on `x`, a tensor to add to their output or None, and whether a ReLU ends.
        """
        for module in model.modules():
            if forward := self._forward_for(module):
                vars(module)["forward"] = forward

    def augmented(
        self, pixels: Tensor, lines: Tensor, mean: Tensor, std: Tensor, cutout: int
    ) -> Tensor | None:
        """Gather and augment a batch with the `augment` kernel, or return None if it cannot."""
        suited = pixels.dtype == torch.uint8 and pixels.is_contiguous()
        if "augment" in self.working and suited and len(lines) * pixels.stride(0) < _MOST_NUMBERS:
            images: Tensor = self.working["augment"](pixels, lines, mean, std, cutout)
            return images
        return None

    def _forward_for(self, module: nn.Module) -> Callable[[Tensor], Tensor] | None:
        working, plain = self.working, module.forward
        if "norm" in working and isinstance(module, nn.Sequential):
            return partial(self._run, module)
        if "norm" in working and callable(form := getattr(module, "residual_form", None)):
            return lambda x: self._run_residual(x, *form(x))
        if "pool" in working and _is_average_pool(module):
            pool = working["pool"](module.stride)
            return lambda x: pool(x) if self._covers(x) else plain(x)
        if not (isinstance(module, nn.Conv2d) and keeps_size(module)):
            return None
        if "depthwise" in working and is_depthwise(module):
            return partial(self._depthwise, module, plain)
        if "dense" in working and _is_narrow(module):
            return partial(self._dense, module, plain)
        return None

    def _covers(self, x: Tensor) -> bool:
        return x.dtype == self.dtype and x.shape[1] % 8 == 0 and x.numel() < _MOST_NUMBERS

    def _depthwise(self, conv: nn.Conv2d, plain: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if not self._covers(x):
            return plain(x)
        y: Tensor = self.working["depthwise"](x, conv.weight, conv.stride[0], conv.dilation[0])
        return y

    def _dense(self, conv: nn.Conv2d, plain: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        largest = x.numel() // conv.in_channels * max(conv.in_channels, conv.out_channels)
        if largest >= _MOST_NUMBERS or (conv.in_channels < 8 and x.requires_grad):
            return plain(x)
        y: Tensor = self.working["dense"](x.to(self.dtype), conv.weight, conv.stride[0])
        return y

    def _run_residual(
        self, x: Tensor, branch: Sequence[nn.Sequential], skip: Tensor | None, relu: bool
    ) -> Tensor:
        return self._run([layer for unit in branch for layer in unit], x, skip, relu)

    def _run(
        self, layers: Iterable[nn.Module], x: Tensor, skip: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        """Run the layers in order with fused kernels, then add `skip`, and apply a ReLU if asked.

        Each batch norm is fused with the pooling before it and the ReLU after it. One that comes
        last is fused with the sum and its ReLU.
        """
        rest = list(layers)
        while rest:
            pool = _is_halving_pool(rest[0])
            norm, after = next(iter(rest[pool:]), None), rest[pool + 1 :]
            if not (_is_learning_norm(norm) and self._covers(x)):
                x, rest = rest[0](x), rest[1:]
            elif after:
                rectify = type(after[0]) is nn.ReLU
                x, rest = self.working["norm"](x, norm, pool, None, rectify), after[rectify:]
            else:
                skip = None if skip is None else skip.to(self.dtype)
                y: Tensor = self.working["norm"](x, norm, pool, skip, relu)
                return y
        x = x if skip is None else x + skip
        return x.relu() if relu else x


def _is_learning_norm(module: nn.Module | None) -> bool:
    """Tell whether this is a plain batch norm in training, which is not frozen or shared."""
    if type(module) is not nn.BatchNorm2d or "forward" in vars(module):
        return False
    averages = module.track_running_stats and module.momentum is not None
    return module.training and module.affine and averages


def _is_halving_pool(module: nn.Module) -> bool:
    if type(module) is not nn.MaxPool2d:
        return False
    geometry = module.kernel_size, module.stride, module.padding, module.dilation
    return geometry == (2, 2, 0, 1) and module.ceil_mode


def _is_average_pool(module: nn.Module) -> bool:
    if type(module) is not nn.AvgPool2d or module.count_include_pad or module.ceil_mode:
        return False
    return (module.kernel_size, module.padding) == (3, 1) and module.stride in (1, 2)


def keeps_size(conv: nn.Conv2d) -> bool:
    """Tell whether `conv` has an odd square kernel, "same" zero padding and no bias.

    Its stride must also be 1 or 2.
    """
    side, stride, dilation = conv.kernel_size[0], conv.stride[0], conv.dilation[0]
    geometry = conv.kernel_size, conv.stride, conv.dilation, conv.padding
    square = geometry == tuple((n, n) for n in (side, stride, dilation, side // 2 * dilation))
    plain = conv.bias is None and conv.padding_mode == "zeros"
    return square and plain and side % 2 == 1 and stride <= 2


def is_depthwise(conv: nn.Conv2d) -> bool:
    """Tell whether each channel is convolved by itself, into one output channel."""
    return conv.groups == conv.in_channels == conv.out_channels > 1


def _is_narrow(conv: nn.Conv2d) -> bool:
    """Tell whether `conv` is dense with few input channels, a case in which cuDNN is slow."""
    inputs, outputs = conv.in_channels, conv.out_channels
    if conv.groups > 1 or conv.dilation[0] > 1 or conv.kernel_size[0] not in (3, 5) or outputs % 8:
        return False
    return inputs < 8 or (inputs in (8, 16, 24, 32) and outputs <= 64 and conv.stride[0] == 1)
