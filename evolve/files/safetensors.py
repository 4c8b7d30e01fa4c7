"""Reads and changes the metadata of a safetensors file in memory, which its library cannot."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

_METADATA = "__metadata__"


def metadata_of(content: bytes) -> dict[str, str]:
    """Return the metadata of a safetensors file, given its bytes."""
    return dict(_header(content)[0].get(_METADATA, {}))


def with_metadata(content: bytes, added: Mapping[str, str]) -> bytes:
    """Return a safetensors file's bytes with the `added` entries merged into its metadata."""
    header, end = _header(content)
    text = json.dumps(header | {_METADATA: {**header.get(_METADATA, {}), **added}}).encode()
    text += b" " * (-len(text) % 8)  # keeps the tensors aligned
    return b"".join([len(text).to_bytes(8, "little"), text, memoryview(content)[end:]])


def _header(content: bytes) -> tuple[dict[str, Any], int]:
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), end
