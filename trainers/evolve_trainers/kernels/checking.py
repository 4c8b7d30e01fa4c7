"""Comparing each kernel with torch on small inputs, which also compiles it.

The cases cover every variant that Triton compiles apart, so that no trial waits for a compiler.
torch's side runs on the CPU in fp32, where it plans nothing.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve_trainers.augmentation import Augmentation
from evolve_trainers.kernels import augment, dense, depthwise, norm

_WIDTHS = (16, 24, 72)
"""The channel counts that are tested, one for each tile width. Two leave a tile part empty."""
_TOLERANCES = {torch.bfloat16: 2e-2, torch.float32: 1e-4}

Pairs = Iterator[tuple[Tensor, Tensor]]
"""Pairs of a kernel's result and torch's result for the same inputs."""


class Checker:
    """Compares each Triton kernel with torch's operators, on one device and in one dtype."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._generator = torch.Generator().manual_seed(0)
        self.kernels: dict[str, tuple[Callable[..., Any], Callable[[Any], Pairs]]] = {
            "norm": (norm.norm, self._norms),
            "depthwise": (depthwise.depthwise, self._depthwise),
            "pool": (depthwise.AveragePool, self._pools),
            "dense": (dense.dense, self._dense),
            "augment": (augment.augment, self._augmentations),
        }
        """Each kernel by name, with the function that runs its cases."""

    def verified(self, name: str) -> Callable[..., Any]:
        """Return the named kernel, or raise an error if it fails or differs from torch."""
        kernel, cases = self.kernels[name]
        for ours, theirs in cases(kernel):
            error = float((ours.detach().cpu().float() - theirs).norm() / theirs.norm())
            if not error < _TOLERANCES[self._dtype]:
                raise ArithmeticError(f"its result differs from torch's by {error:.1%}")
        return kernel

    def _random(self, *shape: int) -> Tensor:
        """Draw fp32 numbers that the maps' type holds exactly, so that both sides get the same."""
        return torch.randn(shape, generator=self._generator).to(self._dtype).float()

    def _maps(self, channels: int, height: int = 7, width: int = 5) -> Tensor:
        return self._random(2, channels, height, width).to(self._dtype).requires_grad_()

    def _both(
        self, ours: Callable[..., Tensor], theirs: Callable[..., Tensor], inputs: Sequence[Tensor]
    ) -> Pairs:
        """Run both functions, and pair their outputs and the gradients of their inputs."""
        moved = [x.detach().to(self._device).requires_grad_(x.requires_grad) for x in inputs]
        wide = [x.detach().float().requires_grad_(x.requires_grad) for x in inputs]
        result, expected = ours(*moved), theirs(*wide)
        gradient = self._random(*expected.shape)
        result.backward(gradient.to(result))
        expected.backward(gradient)
        yield result, expected.detach()
        for mine, other in zip(moved, wide, strict=True):
            if other.grad is not None:
                yield torch.zeros(()) if mine.grad is None else mine.grad, other.grad

    def _norms(self, kernel: Any) -> Pairs:
        # Whether there is pooling, a skip connection and a ReLU.
        forms = (True, False, True), (False, True, True), (False, True, False), (False,) * 3
        for channels in _WIDTHS:
            for pool, skip, relu in forms:
                theirs = nn.BatchNorm2d(channels)
                theirs.weight.data, theirs.bias.data = self._random(2, channels).unbind()
                ours = copy.deepcopy(theirs).to(self._device)
                inputs = [self._maps(channels) for _ in range(1 + skip)]
                fused = partial(_normalised, kernel, ours, pool, relu)
                yield from self._both(
                    fused, partial(_normalised, _norm, theirs, pool, relu), inputs
                )
                yield from zip(_norm_results(ours), _norm_results(theirs), strict=True)

    def _depthwise(self, kernel: Any) -> Pairs:
        geometries = (5, 2, 1), (3, 1, 2), (3, 2, 2)
        for channels, (side, stride, dilation) in zip(_WIDTHS, geometries, strict=True):
            weight = self._random(channels, 1, side, side).requires_grad_()
            options = {"stride": stride, "dilation": dilation}
            padding = side // 2 * dilation
            theirs = partial(functional.conv2d, padding=padding, groups=channels, **options)
            yield from self._both(
                partial(kernel, **options), theirs, [self._maps(channels), weight]
            )

    def _pools(self, kernel: Any) -> Pairs:
        for stride in (1, 2):
            theirs = nn.AvgPool2d(3, stride, 1, count_include_pad=False)
            yield from self._both(kernel(stride), theirs, [self._maps(8)])

    def _dense(self, kernel: Any) -> Pairs:
        # The input's channels, the kernel's side and the stride. Those with few are images.
        for inputs, side, stride in ((3, 3, 2), (4, 3, 1), (8, 5, 1), (24, 3, 1)):
            for outputs in _WIDTHS:
                x = self._maps(inputs).requires_grad_(inputs >= 8)
                weight = self._random(outputs, inputs, side, side).requires_grad_()
                theirs = partial(functional.conv2d, stride=stride, padding=side // 2)
                yield from self._both(partial(kernel, stride=stride), theirs, [x, weight])

    def _augmentations(self, kernel: Any) -> Pairs:
        pixels = torch.randint(256, (4, 7, 5, 3), generator=self._generator, dtype=torch.uint8)
        mean, std = 100 + self._random(3), 50 + self._random(3)
        everything = Augmentation(crop=2, flip=True, cutout=3)
        drawn = everything.draw(np.arange(12) % 4, 7, 5, np.random.default_rng(0))
        padded = torch.tensor([[3], [1], [-1]])
        for augmentation, lines in (
            (everything, torch.from_numpy(drawn)),
            (Augmentation(), padded),
        ):
            moved = (tensor.to(self._device) for tensor in (pixels, lines, mean, std))
            expected = augmentation.apply(pixels[lines[:, 0].clamp(min=0)], lines, mean, std)
            yield kernel(*moved, augmentation.cutout), expected


def _normalised(
    function: Callable[..., Tensor],
    module: nn.Module,
    pool: bool,
    relu: bool,
    x: Tensor,
    skip: Tensor | None = None,
) -> Tensor:
    return function(x, module, pool, skip, relu)


def _norm(x: Tensor, module: nn.Module, pool: bool, skip: Tensor | None, relu: bool) -> Tensor:
    """Compute the result of the fused `norm` kernel with torch's operators, as a reference."""
    y: Tensor = module(functional.max_pool2d(x, 2, ceil_mode=True) if pool else x)
    y = y if skip is None else y + skip
    return y.relu() if relu else y


def _norm_results(module: nn.BatchNorm2d) -> list[Any]:
    return [module.weight.grad, module.bias.grad, module.running_mean, module.running_var]
