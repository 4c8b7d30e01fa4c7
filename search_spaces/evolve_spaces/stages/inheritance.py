"""Plan which of a donor's weights a network of stages inherits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from evolve.core.transfer import Copy, Ranking, Span, Transfer
from evolve_spaces.parts.matching import centred
from evolve_spaces.stages.layout import Channels, Conv, Layout

_NORM = ("weight", "bias", "running_mean", "running_var")


def transfer(donor: Layout, child: Layout) -> Transfer:
    """Plan to copy donor layers to the child's layers of the same name.

    Blocks that the donor lacks start as the identity where they can.
    """
    olds = {conv.name: conv for conv in donor.convs()}
    same_end = _end(donor) == _end(child)
    if not same_end:
        olds.pop("head", None)
    pairs = [(new, olds[new.name]) for new in child.convs() if new.name in olds]
    copies = {copy.source: copy for pair in pairs for copy in _copies(*pair)}
    if same_end:
        classes = _leading(child.classes, donor.classes)
        features = _leading(child.features.width, donor.features.width)
        copies["classifier.weight"] = Copy("classifier.weight", (classes, features))
        copies["classifier.bias"] = Copy("classifier.bias", (classes,))

    silenced, identities, passing = set(), {}, {}
    before = child.stem
    for block in (block for stage in child.stages for block in stage):
        last = block.branch[-1]
        if block.entry or last.name in olds:
            before = last
        elif block.skip:
            silenced.add(f"{last.name}.norm.weight")
        else:
            identities[f"{last.name}.conv.weight"] = Span(0, 0, last.outputs.width)
            passing[f"{last.name}.norm"] = f"{before.name}.norm"

    copied = sum(copy.size for name, copy in copies.items() if ".running_" not in name)
    narrowed = {old.outputs for new, old in pairs if new.outputs.width < old.outputs.width}
    narrowed |= {old.inputs for new, old in pairs if new.inputs.width < old.inputs.width}
    return Transfer(
        copies,
        coverage=copied / child.cost()["params"],
        identities=identities,
        silenced=frozenset(silenced),
        passing=passing,
        rankings=_rankings(donor, narrowed),
    )


def _end(layout: Layout) -> tuple[int, str]:
    """Identify the last stage by number and kind of block. The head is inherited if these match."""
    return len(layout.stages), layout.stages[-1][0].branch[-1].name


def _leading(child: int, donor: int) -> tuple[Span, ...]:
    return (Span(0, 0, min(child, donor)),)


def _copies(new: Conv, old: Conv) -> Iterator[Copy]:
    outputs, inputs = map(_leading, new.shape[:2], old.shape[:2])
    taps = centred(new.kernel, old.kernel)
    yield Copy(f"{old.name}.conv.weight", (outputs, inputs, taps, taps))
    for tensor in _NORM:
        yield Copy(f"{old.name}.norm.{tensor}", (outputs,))


def _rankings(donor: Layout, narrowed: set[Channels]) -> tuple[Ranking, ...]:
    rows: dict[Channels, list[str]] = defaultdict(list)
    norms: dict[Channels, list[str]] = defaultdict(list)
    readers: dict[Channels, list[str]] = defaultdict(list)
    for conv in donor.convs():
        rows[conv.outputs] += [f"{conv.name}.conv.weight"]
        rows[conv.outputs] += [f"{conv.name}.norm.{tensor}" for tensor in _NORM]
        if conv.depthwise:
            norms[conv.outputs].clear()  # it rescales what the layer before it made
        else:
            readers[conv.inputs].append(f"{conv.name}.conv.weight")
        norms[conv.outputs].append(f"{conv.name}.norm")
    readers[donor.features].append("classifier.weight")
    return tuple(
        Ranking(tuple(rows[channels]), tuple(readers[channels]), tuple(norms[channels]))
        for channels in sorted(narrowed)
    )
