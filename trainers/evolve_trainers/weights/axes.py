"""Track which tensor axes index the same channels, and which are built from other axes."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Literal

Kind = Literal["plain", "product", "concat"]


class Axis:
    """A tensor axis, in a union-find set of axes that index the same channels.

    The set's `root` holds what is known of them all.
    """

    def __init__(self, size: int, kind: Kind = "plain", parts: Sequence[Axis] = ()) -> None:
        self.size, self.kind, self.parts = size, kind, list(parts)
        self.ordered = False
        """Whether the order of the axis's entries matters, so that they may not be sorted."""
        self._parent: Axis | None = None

    @property
    def root(self) -> Axis:
        axis = self
        while axis._parent is not None:
            axis = axis._parent
        return axis

    def leaves(self, kind: Kind, whole: Container[Axis] = ()) -> list[Axis]:
        """List the axis's innermost factors or pieces. Parts in `whole` are not divided."""
        root = self.root
        if root.kind != kind:
            return [root]
        parts = (part.root for part in root.parts)
        return [
            a for part in parts for a in ([part] if part in whole else part.leaves(kind, whole))
        ]

    def keep_order(self) -> None:
        """Forbid sorting this axis's entries by importance when a child has fewer of them."""
        self.root.ordered = True
        for part in self.root.parts:
            part.keep_order()

    def couple(self, other: Axis) -> None:
        """Record that this axis and `other` index the same channels."""
        one, two = self.root, other.root
        if one is two or one.size != two.size:
            return
        if two.kind == "plain":
            one, two = two, one
        if one.kind == two.kind == "product" and _sizes(one) != _sizes(two):
            factors = two.leaves("product")  # one may split a factor that the other holds whole
            for a, b in zip(reshaped([one], _sizes(two)), factors, strict=True):
                a.couple(b)
        if one.kind != "plain":
            ours, theirs = one.leaves(one.kind), two.leaves(one.kind)
            if [axis.size for axis in ours] != [axis.size for axis in theirs]:
                one.keep_order()
                two.keep_order()
                return
            for a, b in zip(ours, theirs, strict=True):
                a.couple(b)
        one._parent = two
        if one.ordered:
            two.keep_order()


def _sizes(product: Axis) -> list[int]:
    return [factor.size for factor in product.leaves("product")]


def joined(kind: Kind, parts: Sequence[Axis]) -> Axis:
    """Return the product or the concatenation of some axes."""
    total = math.prod if kind == "product" else sum
    parts = [part for part in parts if part.size != total([])]
    return parts[0] if len(parts) == 1 else Axis(total([p.size for p in parts]), kind, parts)


def unknown(size: int) -> Axis:
    """Make an axis whose origin is not known, so that the order of its entries must be kept."""
    axis = Axis(size)
    axis.keep_order()
    return axis


def reshaped(axes: Sequence[Axis], shape: Sequence[int]) -> list[Axis]:
    """Work out the axes of a tensor after a reshape. An axis that is split becomes a product."""
    left, result = [axis for axis in reversed(axes) if axis.size > 1], list[Axis]()
    for place, size in enumerate(shape):
        taken = []
        while size > 1 and left:
            axis = left.pop()
            if size % axis.size == 0:
                taken.append(axis)
                size //= axis.size
            elif axis.root.kind == "product":
                left += reversed(axis.root.parts)
            elif axis.root.kind == "plain" and axis.size % size == 0:
                axis.couple(joined("product", [Axis(size), Axis(axis.size // size)]))
                left.append(axis)
            else:
                for lost in (axis, *taken, *left):
                    lost.keep_order()
                return result + [unknown(size) for size in shape[place:]]
        result.append(joined("product", taken) if taken else Axis(shape[place]))
    return result


def sliced(axis: Axis, start: int, stop: int) -> Axis:
    """Return the axis of a slice, and record that `axis` is that slice joined with the rest."""
    root = axis.root
    if stop - start == axis.size or stop <= start:
        return axis if stop > start else Axis(0)
    if root.kind == "plain":
        sizes = (start, stop - start, axis.size - stop)
        pieces = [Axis(size) for size in sizes]
        axis.couple(joined("concat", pieces))
        return pieces[1]
    if root.kind == "concat":
        pieces = []
        for part in root.parts:
            pieces.append(sliced(part, max(start, 0), min(stop, part.size)))
            start, stop = start - part.size, stop - part.size
        return joined("concat", pieces)
    first, *rest = root.parts
    step = axis.size // first.size
    if start % step == stop % step == 0:
        return joined("product", [sliced(first, start // step, stop // step), *rest])
    axis.keep_order()
    return unknown(stop - start)
