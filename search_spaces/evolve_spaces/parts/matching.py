"""Plan which slices of a donor's tensors are copied into a child's tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from evolve.core.transfer import Copy, Span, Transfer
from evolve_spaces.parts.layers import Conv, Factorised, Layer, Linear, Norm, Part, Unit, count

Axis = tuple[Span, ...]
Pieces = Sequence[tuple[Hashable, int]]


def channel_spans(child: int, donor: int, target: int = 0, source: int = 0) -> Axis:
    """Pair a child map's channels with those of a donor map, whose width may differ.

    A factorised reduction concatenates two halves, and its output is summed with other maps. So
    every map grows and shrinks at the end of each half, which keeps all channels lined up.
    """
    if child == donor:
        return (Span(target, source, child),)
    first = Span(target, source, min(child // 2, donor // 2))
    second = Span(target + child // 2, source + donor // 2, (min(child, donor) + 1) // 2)
    return tuple(span for span in (first, second) if span.length)


def _concatenated_spans(child: Pieces, donor: Pieces, labels: Mapping[Hashable, Hashable]) -> Axis:
    places, offset = {}, 0
    for label, width in donor:
        places[label] = offset, width
        offset += width
    spans: list[Span] = []
    offset = 0
    for label, width in child:
        if place := places.get(labels.get(label, label)):
            spans += channel_spans(width, place[1], offset, place[0])
        offset += width
    return tuple(spans)


def centred(child: int, donor: int) -> Axis:
    """Align the centres of a child's and a donor's kernel along one axis, and give the overlap."""
    length = min(child, donor)
    return (Span((child - length) // 2, (donor - length) // 2, length),)


def alike(first: Unit, second: Unit) -> bool:
    """Say whether two units differ in nothing but widths, strides and kernel sizes."""

    def form(layer: Layer) -> object:
        return (layer.depthwise, layer.dilation) if isinstance(layer, Conv) else type(layer)

    return first is second or list(map(form, first.layers)) == list(map(form, second.layers))


def _tensors(new: Layer, old: Layer, inputs: Axis | None) -> Iterator[tuple[str, tuple[Axis, ...]]]:
    """Yield the name of each tensor of a layer, with the spans to copy from `old` on each axis."""
    one = (Span(0, 0, 1),)
    if isinstance(new, Norm) and isinstance(old, Norm):
        for name in ("weight", "bias", "running_mean", "running_var"):
            yield name, (channel_spans(new.channels, old.channels),)
    if not (
        isinstance(new, Conv | Factorised | Linear) and isinstance(old, Conv | Factorised | Linear)
    ):
        return
    inputs = inputs or channel_spans(new.inputs, old.inputs)
    outputs = channel_spans(new.outputs, old.outputs)
    if isinstance(new, Conv) and isinstance(old, Conv):
        taps = map(centred, new.kernel, old.kernel)
        yield "weight", (outputs, one if new.depthwise else inputs, *taps)
    elif isinstance(new, Linear):
        yield "weight", (outputs, inputs)
        yield "bias", (outputs,)
    else:
        narrower = min(new.outputs, old.outputs)
        yield "even.weight", ((Span(0, 0, narrower // 2),), inputs, one, one)
        yield "odd.weight", ((Span(0, 0, (narrower + 1) // 2),), inputs, one, one)


def _copies(new: Part, old: Part, labels: Mapping[Hashable, Hashable]) -> dict[str, Copy]:
    inputs = _concatenated_spans(new.inputs, old.inputs, labels) if new.inputs else None
    if inputs == () or not alike(new.unit, old.unit):
        return {}
    copies = {}
    for index, pair in enumerate(zip(new.unit.layers, old.unit.layers, strict=True)):
        for tensor, axes in _tensors(*pair, inputs):
            copies[f"{new.name}.{index}.{tensor}"] = Copy(f"{old.name}.{index}.{tensor}", axes)
        if isinstance(pair[0], Conv | Factorised | Linear):
            inputs = None  # only the first layer with weights reads the concatenation
    return copies


def plan_transfer(
    pairs: Iterable[tuple[Part, Part | None]],
    labels: Mapping[Hashable, Hashable],
    branches: Iterable[Part] = (),
) -> Transfer:
    """Plan a child's inheritance from pairs of a child part and its donor part, or None.

    `labels` renames the child's concatenated pieces to the donor's. Any of `branches` that takes
    nothing from the donor starts with a small scale in its last batch norm.
    """
    copies: dict[str, Copy] = {}
    filled = set()
    parameters = 0
    for new, old in pairs:
        parameters += count(new.unit, new.size)[1]
        if old is not None and (found := _copies(new, old, labels)):
            copies |= found
            filled.add(new.name)
    damped = frozenset(
        f"{part.name}.{len(part.unit.layers) - 1}.weight"
        for part in branches
        if part.name not in filled and part.unit.layers and isinstance(part.unit.layers[-1], Norm)
    )
    copied = sum(copy.size for name, copy in copies.items() if ".running_" not in name)
    return Transfer(copies, damped, copied / parameters)
