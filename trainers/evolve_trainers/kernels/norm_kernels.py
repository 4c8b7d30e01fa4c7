"""The Triton kernels that `norm.py` launches.

A map is a matrix of M pixels by C = 8 × C8 channels, and a program works on BM rows of BC columns.
"""

import triton
import triton.language as tl


@triton.jit
def _corner(m: tl.tensor, H: tl.tensor, W: tl.tensor) -> tl.tuple:
    """Locate the top-left input of each 2×2 pooling window, and say which neighbours it has."""
    HO, WO = (H + 1) // 2, (W + 1) // 2
    h, w = m // WO % HO * 2, m % WO * 2
    return (m // (WO * HO) * H + h) * W + w, h + 1 < H, w + 1 < W


@triton.jit(do_not_specialize=["M", "C8", "H", "W"])
def _sums(
    X: tl.tensor,
    POOLED: tl.tensor,
    WHICH: tl.tensor,
    SUMS: tl.tensor,
    M: tl.tensor,
    C8: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    POOL: tl.constexpr,
    BM: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Add each channel's sum and sum of squares to SUMS, after max pooling if POOL is set."""
    C = C8 * 8
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    total, squares = tl.zeros((BM, BC), tl.float32), tl.zeros((BM, BC), tl.float32)
    for start in range(tl.program_id(0) * BM, M, tl.num_programs(0) * BM):
        m = start + tl.arange(0, BM)[:, None]
        ok = (m < M) & (c[None, :] < C)
        if POOL:
            first, lower, right = _corner(m, H, W)
            at = X + first * C + c[None, :]
            x = tl.load(at, ok, other=0.0).to(tl.float32)
            which = tl.zeros((BM, BC), tl.int8)
            for k in tl.static_range(1, 4):
                there = ok & (lower | (k < 2)) & (right | (k == 2))
                other = tl.load(at + (k // 2 * W + k % 2) * C, there, other=0.0).to(tl.float32)
                which = tl.where(there & (other > x), k, which).to(tl.int8)
                x = tl.where(there & (other > x), other, x)
            tl.store(POOLED + m * C + c[None, :], x, ok)
            tl.store(WHICH + m * C + c[None, :], which, ok)
        else:
            x = tl.load(X + m * C + c[None, :], ok, other=0.0).to(tl.float32)
        total += x
        squares += x * x
    tl.atomic_add(SUMS + c, tl.sum(total, 0), c < C, sem="relaxed")
    tl.atomic_add(SUMS + C + c, tl.sum(squares, 0), c < C, sem="relaxed")


@triton.jit
def _moments(SUMS: tl.tensor, c: tl.tensor, C: tl.tensor, M: tl.tensor) -> tl.tuple:
    """Compute the channels' means and variances from their sums."""
    mean = tl.load(SUMS + c, c < C, other=0.0) / M
    return mean, tl.maximum(tl.load(SUMS + C + c, c < C, other=0.0) / M - mean * mean, 0.0)


@triton.jit(do_not_specialize=["M", "C8", "add", "relu"])
def _normalise(
    X: tl.tensor,
    SKIP: tl.tensor,
    Y: tl.tensor,
    SUMS: tl.tensor,
    GAIN: tl.tensor,
    BIAS: tl.tensor,
    MEAN: tl.tensor,
    VAR: tl.tensor,
    M: tl.tensor,
    C8: tl.tensor,
    eps: tl.tensor,
    momentum: tl.tensor,
    add: tl.tensor,
    relu: tl.tensor,
    BM: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Apply the batch norm, skip connection and ReLU, and update the running statistics."""
    C = C8 * 8
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    mean, var = _moments(SUMS, c, C, M)
    scale = tl.load(GAIN + c, c < C, other=0.0) * tl.rsqrt(var + eps)
    shift = tl.load(BIAS + c, c < C, other=0.0) - mean * scale
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    at, ok = m * C + c[None, :], (m < M) & (c[None, :] < C)
    y = tl.load(X + at, ok).to(tl.float32) * scale[None, :] + shift[None, :]
    y += tl.load(SKIP + at, ok & (add != 0), other=0.0).to(tl.float32)
    tl.store(Y + at, tl.where((relu != 0) & (y < 0), 0.0, y), ok)
    if tl.program_id(0) == 0:
        tl.store(MEAN + c, tl.load(MEAN + c, c < C) * (1 - momentum) + momentum * mean, c < C)
        tl.store(
            VAR + c, tl.load(VAR + c, c < C) * (1 - momentum) + momentum * var * M / (M - 1), c < C
        )


@triton.jit
def _passed(
    G: tl.tensor,
    X: tl.tensor,
    Y: tl.tensor,
    at: tl.tensor,
    ok: tl.tensor,
    mean: tl.tensor,
    rstd: tl.tensor,
    gain: tl.tensor,
    bias: tl.tensor,
    add: tl.tensor,
    relu: tl.tensor,
) -> tl.tuple:
    """Load the gradient that passes back through the ReLU, and the standardised input.

    Without a skip connection the ReLU's mask is recomputed, so that the output is not read.
    """
    unit = (tl.load(X + at, ok, other=0.0).to(tl.float32) - mean[None, :]) * rstd[None, :]
    kept = tl.load(Y + at, ok & (add != 0) & (relu != 0), other=0.0).to(tl.float32)
    y = tl.where(add != 0, kept, unit * gain[None, :] + bias[None, :])
    return tl.where((relu == 0) | (y > 0), tl.load(G + at, ok, other=0.0).to(tl.float32), 0.0), unit


@triton.jit(do_not_specialize=["M", "C8", "add", "relu"])
def _gradient_sums(
    G: tl.tensor,
    X: tl.tensor,
    Y: tl.tensor,
    SUMS: tl.tensor,
    GAIN: tl.tensor,
    BIAS: tl.tensor,
    OUT: tl.tensor,
    M: tl.tensor,
    C8: tl.tensor,
    eps: tl.tensor,
    add: tl.tensor,
    relu: tl.tensor,
    BM: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Add the gradients of the bias and of the gain to the two rows of OUT."""
    C = C8 * 8
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    mean, var = _moments(SUMS, c, C, M)
    rstd, gain, bias = (
        tl.rsqrt(var + eps),
        tl.load(GAIN + c, c < C, other=0.0),
        tl.load(BIAS + c, c < C, other=0.0),
    )
    of_bias, of_gain = tl.zeros((BM, BC), tl.float32), tl.zeros((BM, BC), tl.float32)
    for start in range(tl.program_id(0) * BM, M, tl.num_programs(0) * BM):
        m = start + tl.arange(0, BM)[:, None]
        g, unit = _passed(
            G,
            X,
            Y,
            m * C + c[None, :],
            (m < M) & (c[None, :] < C),
            mean,
            rstd,
            gain,
            bias,
            add,
            relu,
        )
        of_bias += g
        of_gain += g * unit
    tl.atomic_add(OUT + c, tl.sum(of_bias, 0), c < C, sem="relaxed")
    tl.atomic_add(OUT + C + c, tl.sum(of_gain, 0), c < C, sem="relaxed")


@triton.jit(do_not_specialize=["M", "C8", "H", "W", "add", "relu"])
def _input_gradient(
    G: tl.tensor,
    X: tl.tensor,
    Y: tl.tensor,
    WHICH: tl.tensor,
    SUMS: tl.tensor,
    GAIN: tl.tensor,
    BIAS: tl.tensor,
    GSUMS: tl.tensor,
    DX: tl.tensor,
    DSKIP: tl.tensor,
    M: tl.tensor,
    C8: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    eps: tl.tensor,
    add: tl.tensor,
    relu: tl.tensor,
    POOL: tl.constexpr,
    BM: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Write the gradients of the input and of the skip connection."""
    C = C8 * 8
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    mean, var = _moments(SUMS, c, C, M)
    rstd, gain, bias = (
        tl.rsqrt(var + eps),
        tl.load(GAIN + c, c < C, other=0.0),
        tl.load(BIAS + c, c < C, other=0.0),
    )
    of_bias, of_gain = (
        tl.load(GSUMS + c, c < C, other=0.0) / M,
        tl.load(GSUMS + C + c, c < C, other=0.0) / M,
    )
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    at, ok = m * C + c[None, :], (m < M) & (c[None, :] < C)
    g, unit = _passed(G, X, Y, at, ok, mean, rstd, gain, bias, add, relu)
    tl.store(DSKIP + at, g, ok & (add != 0) & (relu != 0))
    dx = (g - of_bias[None, :] - unit * of_gain[None, :]) * (gain * rstd)[None, :]
    if POOL:
        first, lower, right = _corner(m, H, W)
        which = tl.load(WHICH + at, ok)
        for k in tl.static_range(4):
            there = ok & (lower | (k < 2)) & (right | (k % 2 == 0))
            tl.store(
                DX + (first + k // 2 * W + k % 2) * C + c[None, :],
                tl.where(which == k, dx, 0.0),
                there,
            )
    else:
        tl.store(DX + at, dx, ok)
