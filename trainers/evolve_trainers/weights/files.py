"""Tensors as safetensors blobs, stamped with their format."""

from __future__ import annotations

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

FORMAT = "1"
SUFFIX = ".safetensors"


def blob_name(kind: str, fold: int) -> str:
    return f"{kind}-{fold}" if fold else kind


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    """A safetensors file of contiguous host tensors."""
    return safetensors.torch.save(dict(tensors), metadata={"evolve_format": FORMAT})


def on_host(tensor: Tensor) -> Tensor:
    """A contiguous copy that shares no memory, as safetensors needs."""
    return tensor.detach().cpu().clone(memory_format=torch.contiguous_format)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors as one section of a larger file."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """What `prefixed` was given."""
    start = f"{prefix}."
    return {name[len(start) :]: t for name, t in tensors.items() if name.startswith(start)}
