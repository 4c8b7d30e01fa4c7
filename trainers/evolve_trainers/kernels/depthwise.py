"""Triton kernels for depthwise convolutions and 3×3 average pooling, of any shape."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from evolve_trainers.kernels.maps import PROGRAMS, TILE, channels_last, empty_map, tiles


@triton.jit(do_not_specialize=["M", "C8", "H", "W", "HO", "WO", "K", "S", "D"])
def _depthwise(
    X: tl.tensor,
    TAPS: tl.tensor,
    Y: tl.tensor,
    M: tl.tensor,
    C8: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    HO: tl.tensor,
    WO: tl.tensor,
    K: tl.tensor,
    S: tl.tensor,
    D: tl.tensor,
    BACK: tl.constexpr,
    BM: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Convolve an H×W map into an HO×WO one, with a stride S of 1 or 2 and a dilation D.

    With BACK it is the transposed convolution, which gives the input's gradient.
    """
    C, pad = C8 * 8, K // 2 * D
    c = tl.program_id(1) * BC + tl.arange(0, BC)[None, :]
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    image, row, column, ok = m // (HO * WO) * H, m // WO % HO, m % WO, (m < M) & (c < C)
    y = tl.zeros((BM, BC), tl.float32)
    for i in range(K):
        if BACK:
            h = row + pad - i * D
            inside = ok & (h >= 0) & ((h & (S - 1)) == 0) & (h >> (S - 1) < H)
            h = h >> (S - 1)
        else:
            h = row * S + i * D - pad
            inside = ok & (h >= 0) & (h < H)
        for j in range(K):
            if BACK:
                w = column + pad - j * D
                there = inside & (w >= 0) & ((w & (S - 1)) == 0) & (w >> (S - 1) < W)
                w = w >> (S - 1)
            else:
                w = column * S + j * D - pad
                there = inside & (w >= 0) & (w < W)
            x = tl.load(X + ((image + h) * W + w) * C + c, there, other=0.0).to(tl.float32)
            y += x * tl.load(TAPS + (i * K + j) * C + c + 0 * m, c < C, other=0.0).to(tl.float32)
    tl.store(Y + m * C + c, y, ok)


@triton.jit(do_not_specialize=["M", "C8", "H", "W", "HO", "WO", "K", "S", "D"])
def _tap_gradient(
    X: tl.tensor,
    G: tl.tensor,
    OUT: tl.tensor,
    M: tl.tensor,
    C8: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    HO: tl.tensor,
    WO: tl.tensor,
    K: tl.tensor,
    S: tl.tensor,
    D: tl.tensor,
    BM: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Add the weights' gradient to OUT. Each program works on one position of the K×K kernel."""
    C, pad, tap = C8 * 8, K // 2 * D, tl.program_id(0)
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    total = tl.zeros((BM, BC), tl.float32)
    for start in range(tl.program_id(2) * BM, M, tl.num_programs(2) * BM):
        m = start + tl.arange(0, BM)[:, None]
        h, w = m // WO % HO * S + tap // K * D - pad, m % WO * S + tap % K * D - pad
        ok = (m < M) & (c[None, :] < C) & (h >= 0) & (h < H) & (w >= 0) & (w < W)
        x = tl.load(X + ((m // (HO * WO) * H + h) * W + w) * C + c[None, :], ok, other=0.0)
        total += x.to(tl.float32) * tl.load(G + m * C + c[None, :], ok, other=0.0).to(tl.float32)
    tl.atomic_add(OUT + c * K * K + tap, tl.sum(total, 0), c < C, sem="relaxed")


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, dilation: int) -> Tensor:
        x, (_, channels, height, width) = channels_last(x), x.shape
        taps = x.new_empty(weight[0].numel(), channels).copy_(weight.flatten(1).t())
        y = empty_map(x, (height - 1) // stride + 1, (width - 1) // stride + 1)
        ctx.save_for_backward(x, taps)
        ctx.geometry = weight.shape[-1], stride, dilation
        return _convolve(x, taps, y, ctx.geometry, transposed=False)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (x, taps), g = ctx.saved_tensors, channels_last(g)
        dx = _convolve(g, taps, torch.empty_like(x), ctx.geometry, transposed=True)
        if not ctx.needs_input_grad[1]:
            return dx, None, None, None
        channels, side = g.shape[1], ctx.geometry[0]
        pixels = g.numel() // channels
        dw = torch.zeros(channels, 1, side, side, device=x.device)
        rows, columns, blocks = tiles(pixels, channels)
        splits = max(min(rows, 2 * PROGRAMS // (side * side * columns)), 1)
        sizes = pixels, channels // 8, *x.shape[2:], *g.shape[2:]
        _tap_gradient[side * side, columns, splits](x, g, dw, *sizes, *ctx.geometry, **blocks)
        return dx, dw, None, None


def _convolve(
    x: Tensor, taps: Tensor, y: Tensor, geometry: tuple[int, int, int], transposed: bool
) -> Tensor:
    """Launch the depthwise convolution of `x` with `taps`, writing into `y`, and return `y`.

    `geometry` is the kernel's side, the stride and the dilation.
    """
    channels = y.shape[1]
    pixels = y.numel() // channels
    rows, columns, blocks = tiles(pixels, channels, TILE // 2)
    sizes = pixels, channels // 8, *x.shape[2:], *y.shape[2:]
    _depthwise[rows, columns](x, taps, y, *sizes, *geometry, transposed, **blocks)
    return y


def depthwise(x: Tensor, weight: Tensor, stride: int, dilation: int) -> Tensor:
    """Convolve each channel with its own odd, square kernel, padding so as to keep the size."""
    y: Tensor = _Depthwise.apply(x, weight, stride, dilation)
    return y


class AveragePool:
    """3×3 average pooling that leaves the padding out of the count.

    It sums each window as a depthwise convolution with a kernel of ones, and then divides.
    """

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._constants: dict[torch.Size, tuple[Tensor, Tensor]] = {}

    def __call__(self, x: Tensor) -> Tensor:
        if (shape := x.shape[1:]) not in self._constants:
            # The counts have every channel, so that the division reads both sides in one order.
            inside = torch.ones(1, *shape, dtype=x.dtype, device=x.device)
            ones = torch.ones(shape[0], 1, 3, 3, device=x.device)
            self._constants[shape] = ones, depthwise(inside, ones, self._stride, 1)
        ones, counts = self._constants[shape]
        return depthwise(x, ones, self._stride, 1) / counts
