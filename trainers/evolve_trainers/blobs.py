"""Tensors as safetensors blobs, stamped with their format."""

from __future__ import annotations

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from evolve.core import Blob, Context
from evolve.core.job import BlobError
from evolve_trainers.parallel.group import Group

FORMAT = "1"
SUFFIX = ".safetensors"


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    """A safetensors file of contiguous host tensors."""
    return safetensors.torch.save(dict(tensors), metadata={"evolve_format": FORMAT})


def fetch(blob: Blob | None, context: Context, group: Group) -> dict[str, Tensor] | None:
    """A blob's tensors, or None if any rank finds it lost or corrupt, as the record then says."""
    if blob is None:
        return None
    try:
        tensors = safetensors.torch.load(context.load_blob(blob))
    except BlobError:
        tensors = None
    return None if group.any(tensors is None)[0] else tensors


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors as one section of a larger file."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """What `prefixed` was given."""
    start = f"{prefix}."
    return {name[len(start) :]: t for name, t in tensors.items() if name.startswith(start)}
