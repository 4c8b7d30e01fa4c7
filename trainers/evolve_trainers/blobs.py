"""Tensors as safetensors blobs, stamped with their format."""

from __future__ import annotations

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from evolve.core import Blob, Context
from evolve.core.job import BlobError

FORMAT = "1"
SUFFIX = ".safetensors"


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    """A safetensors file of contiguous host tensors."""
    return safetensors.torch.save(dict(tensors), metadata={"evolve_format": FORMAT})


def fetch(blob: Blob | None, context: Context) -> dict[str, Tensor] | None:
    """A blob's tensors, or None if it is lost or corrupt, which the trial's record then says."""
    try:
        return None if blob is None else safetensors.torch.load(context.load_blob(blob))
    except BlobError:
        return None
