"""Find which input position each tap of a convolution's kernel reads.

A longer kernel keeps its function only if the old taps go on reading the same positions. Those
follow from the padding before the convolution, its own padding, and any crop after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evolve_trainers.weights.axes import Axis, unknown


@dataclass
class Kernel:
    """The size, stride, dilation and padding of a convolution along one spatial axis."""

    size: int
    stride: int
    dilation: int
    transposed: bool
    left: int
    right: int
    """The padding at the axis's end, as `left` is at its start. If transposed, it is a crop."""
    read_at_end: bool = False
    """Whether only the last position of its output is used, as in a forecast."""

    @property
    def _uncovered(self) -> int:
        """The pixels by which the output is shorter than the input, for lack of padding."""
        reach = (self.size - 1) * self.dilation - (self.stride - 1) * self.transposed
        return reach - self.left - self.right

    @property
    def origin(self) -> int:
        """The offset within the kernel that lines up with the output's position.

        It is the centre of an ordinary kernel, and the end of a causal one.
        """
        if self.read_at_end and self.stride == 1 and not self.transposed:
            return self.left + self._uncovered
        return self.left + int(self._uncovered / 2)

    def crop(self, left: int, right: int) -> None:
        """Adjust the padding for a later crop of the output, as causal convolutions have.

        A crop counts only if it removes no more than the kernel added.
        """
        step = 1 if self.transposed else -self.stride
        if left + right <= self._uncovered / step:
            self.left, self.right = self.left + left * step, self.right + right * step


class Kernels:
    """Follows padding and crops along spatial axes, and holds the Kernel of each weight's axis."""

    def __init__(self) -> None:
        self.of_axis: dict[Axis, Kernel] = {}
        self._padding: dict[Axis, tuple[int, int]] = {}
        self._upstream: dict[Axis, list[Kernel]] = {}
        """The kernels that have produced a spatial axis, in order."""

    def note_padding(self, before: Axis, after: Axis, left: int, right: int) -> None:
        """Note that `after` is `before` with entries added at its ends."""
        earlier = self._padding.get(before, (0, 0))
        self._padding[after] = earlier[0] + left, earlier[1] + right

    def note_range(self, axis: Axis, start: int, stop: int) -> None:
        """Record a slice of a spatial axis, as a crop of the convolutions that produced it."""
        upstream = self._upstream.get(axis, [])
        if upstream and stop - start > 1:
            upstream[-1].crop(start, axis.size - stop)
        for kernel in upstream if start == axis.size - 1 else ():
            kernel.read_at_end = True

    def convolve(self, args: Sequence[Any], shape: Sequence[int]) -> list[Axis]:
        """Record the kernels of an `aten.convolution` call, and return its spatial axes."""
        x, weight, _, *options, transposed, added = args[:8]
        outputs = [unknown(size) for size in shape[2:]]
        for dim, output in enumerate(outputs):
            stride, padding, dilation, extra = (each[dim % len(each)] for each in (*options, added))
            taps, axis = weight.axes[2 + dim], x.axes[2 + dim]
            left, right = (0, -extra) if transposed else self._padding.get(axis, (0, 0))
            spare = left - (taps.size - 1) * dilation
            if spare > 0 and (right, padding, stride) == (0, 0, 1):  # it pads later layers too
                left, self._padding[output] = left - spare, (spare, 0)
            kernel = Kernel(
                taps.size, stride, dilation, transposed, left + padding, right + padding
            )
            self.of_axis[taps] = kernel
            self._upstream[output] = [*self._upstream.get(axis, []), kernel]
        return outputs
