"""Turns the layout of a network of stages into the calls that build it from `network.py`."""

from __future__ import annotations

from evolve.core.source import Call
from evolve_spaces.stages.layout import Block, Conv, Layout

_IDENTITY = Call("nn.Identity")
_DEFAULTS = {"kernel": 1, "stride": 1, "groups": 1, "pool": False, "relu": True}


def network_call(layout: Layout) -> Call:
    parts = {
        "resolution": layout.resolution,
        "stem": _conv(layout.stem),
        "stages": [list(map(_block, stage)) for stage in layout.stages],
        "head": _conv(layout.head) if layout.head else _IDENTITY,
        "classifier": Call("nn.Linear", (layout.features.width, layout.classes)),
    }
    return Call("Network", keywords=parts)


def _block(block: Block) -> Call:
    parts: dict[str, object] = {conv.name.rpartition(".")[2]: _conv(conv) for conv in block.branch}
    if block.shortcut or block.skip:
        parts["shortcut"] = _conv(block.shortcut) if block.shortcut else _IDENTITY
    return Call("Block", keywords=parts | ({"relu": True} if block.relu else {}))


def _conv(conv: Conv) -> Call:
    values = conv._asdict() | {"groups": conv.inputs.width if conv.depthwise else 1}
    options = {name: values[name] for name in _DEFAULTS if values[name] != _DEFAULTS[name]}
    return Call("ConvNorm", (conv.inputs.width, conv.outputs.width), options)
