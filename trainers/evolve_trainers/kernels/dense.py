"""Dense convolutions with few input channels, as implicit matrix products.

At up to 32 input channels, cuDNN takes up to three times as long. From 64 on it is level or better.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from evolve_trainers.kernels.maps import block_width, channels_last, empty_map

# Block sizes for the kernels. Each was the best of eight that were tried on an H100.
_NARROW = {"BM": 256, "BK": 16, "num_warps": 4, "num_stages": 3}
_WIDE = {"BM": 256, "BK": 32, "num_warps": 8, "num_stages": 3}
_WEIGHTS = {"BM": 128, "BK": 64, "num_warps": 4, "num_stages": 1}
_WEIGHT_PROGRAMS = 792


@triton.jit
def _patches(
    X: tl.tensor,
    m: tl.tensor,
    k: tl.tensor,
    M: tl.tensor,
    CI: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    HO: tl.tensor,
    WO: tl.tensor,
    K: tl.tensor,
    S: tl.tensor,
    VEC: tl.constexpr,
) -> tl.tensor:
    """Load entries `k` of the input patches of output pixels `m`, as in im2col.

    VEC divides CI, which allows wide loads.
    """
    tap = k // VEC // (CI // VEC)
    dh, dw = tap // K - K // 2, tap % K - K // 2
    h, w = m // WO % HO * S, m % WO * S
    offset = tl.max_contiguous(tl.multiple_of((dh * W + dw - tap) * CI + k, VEC), VEC)
    hh, ww = h[:, None] + dh[None, :], w[:, None] + dw[None, :]
    ok = (m < M)[:, None] & (tap < K * K)[None, :] & (hh >= 0) & (hh < H) & (ww >= 0) & (ww < W)
    return tl.load(
        X + (((m // (HO * WO) * H + h) * W + w) * CI)[:, None] + offset[None, :], ok, other=0.0
    )


@triton.jit(do_not_specialize=["M", "CIV", "CO8", "H", "W", "HO", "WO", "K", "S"])
def _conv(
    X: tl.tensor,
    WEIGHT: tl.tensor,
    Y: tl.tensor,
    M: tl.tensor,
    CIV: tl.tensor,
    CO8: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    HO: tl.tensor,
    WO: tl.tensor,
    K: tl.tensor,
    S: tl.tensor,
    VEC: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """Convolve, as a product of the image's patches and the weights."""
    CI, CO = CIV * VEC, CO8 * 8
    m, n = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    y = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K * K * CI, BK):
        k = start + tl.arange(0, BK)
        weights = tl.load(
            WEIGHT + n[None, :] * (K * K * CI) + k[:, None],
            (n[None, :] < CO) & (k[:, None] < K * K * CI),
            other=0.0,
        )
        y = tl.dot(_patches(X, m, k, M, CI, H, W, HO, WO, K, S, VEC), weights, y)
    tl.store(Y + m[:, None] * CO + n[None, :], y, (m[:, None] < M) & (n[None, :] < CO))


@triton.jit(do_not_specialize=["M", "CIV", "CO8", "H", "W", "HO", "WO", "K", "S"])
def _weight_gradient(
    X: tl.tensor,
    G: tl.tensor,
    OUT: tl.tensor,
    M: tl.tensor,
    CIV: tl.tensor,
    CO8: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    HO: tl.tensor,
    WO: tl.tensor,
    K: tl.tensor,
    S: tl.tensor,
    VEC: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """Add the weights' gradient to OUT, as a product of the patches and the output's gradient."""
    CI, CO = CIV * VEC, CO8 * 8
    k, n = tl.program_id(0) * BK + tl.arange(0, BK), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BK, BN), tl.float32)
    for start in range(tl.program_id(2) * BM, M, tl.num_programs(2) * BM):
        m = start + tl.arange(0, BM)
        g = tl.load(
            G + m[:, None] * CO + n[None, :], (m[:, None] < M) & (n[None, :] < CO), other=0.0
        )
        total = tl.dot(tl.trans(_patches(X, m, k, M, CI, H, W, HO, WO, K, S, VEC)), g, total)
    tl.atomic_add(
        OUT + n[None, :] * (K * K * CI) + k[:, None],
        total,
        (n[None, :] < CO) & (k[:, None] < K * K * CI),
        sem="relaxed",
    )


def _sizes(x: Tensor, y: Tensor, side: int, stride: int) -> tuple[int, ...]:
    """Give the kernels' size arguments (M to VEC), for an input `x` and an output like `y`."""
    inputs, outputs = x.shape[1], y.shape[1]
    vector = 1 if inputs % 8 else 8
    maps = *x.shape[2:], *y.shape[2:]
    return y.numel() // outputs, inputs // vector, outputs // 8, *maps, side, stride, vector


def _convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    (_, inputs, height, width), outputs = x.shape, len(weight)
    y = empty_map(x, (height - 1) // stride + 1, (width - 1) // stride + 1, channels=outputs)
    sizes, columns = _sizes(x, y, weight.shape[-1], stride), block_width(outputs)
    blocks = _NARROW if inputs <= 16 else _WIDE
    grid = triton.cdiv(sizes[0], blocks["BM"]), triton.cdiv(outputs, columns)
    _conv[grid](x, weight, y, *sizes, BN=columns, **blocks)
    return y


def _gradient_of_weights(x: Tensor, g: Tensor, side: int, stride: int) -> Tensor:
    inputs, outputs = x.shape[1], g.shape[1]
    sizes, columns, patch = _sizes(x, g, side, stride), block_width(outputs), side * side * inputs
    blocks = _WEIGHTS | {"BK": 32} if patch <= 32 else _WEIGHTS
    total = torch.zeros(outputs, side, side, inputs, device=x.device)
    grid = triton.cdiv(patch, blocks["BK"]), triton.cdiv(outputs, columns)
    splits = max(min(_WEIGHT_PROGRAMS // (grid[0] * grid[1]), sizes[0] // (4 * blocks["BM"])), 1)
    _weight_gradient[*grid, splits](x, g, total, *sizes, BN=columns, **blocks)
    return total.permute(0, 3, 1, 2)


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        # With `to`, the engine would cast this weight beforehand, and then round its gradient.
        cast = torch.empty_like(weight, dtype=x.dtype, memory_format=torch.channels_last)
        ctx.save_for_backward(x := channels_last(x), cast.copy_(weight))
        ctx.stride = stride
        return _convolve(x, cast, stride)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), g, dx = ctx.saved_tensors, channels_last(g), None
        if ctx.needs_input_grad[0]:
            dx = _convolve(g, channels_last(weight.flip(2, 3).transpose(0, 1)), 1)
        return dx, _gradient_of_weights(x, g, weight.shape[-1], ctx.stride), None


def dense(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Convolve with an odd, square kernel, padding so as to keep the size.

    An input that needs a gradient must have a stride of 1, and a multiple of 8 channels.
    """
    y: Tensor = _Dense.apply(x, weight, stride)
    return y
