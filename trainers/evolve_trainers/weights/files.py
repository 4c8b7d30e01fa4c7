"""Stores tensors as safetensors blobs, which are stamped with their format.

Each large frozen tensor of a model is a blob of its own, which all the trials of a run share. The
model's main blob holds the other tensors, and names those blobs in its metadata.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import Tensor

from evolve.core.job import SHARED
from evolve.files.safetensors import metadata_of

FORMAT = "1"
SUFFIX = ".safetensors"
Fetch = Callable[[str], bytes | None]
"""Returns the content of one of a trial's blobs by its name, or None if it cannot be had."""

_FROZEN = "evolve_frozen"
_LEAST_SHARED_BYTES = 16 << 10
"""The smallest frozen tensor that is stored as a shared blob. Smaller ones are not worth it."""
_SAMPLE_SIZE = 256


@dataclass(frozen=True)
class Weights:
    """A model's tensors on the host, with the metadata that is stored beside them."""

    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, str] = field(default_factory=dict)
    frozen: Collection[str] = ()
    """The names of the tensors that were not being trained."""
    fault: str | None = None
    """The reason why these weights cannot be stored for a child, or None if they can."""

    @property
    def size(self) -> int:
        """The bytes of the tensors that are not frozen."""
        return sum(t.nbytes for name, t in self.tensors.items() if name not in self.frozen)

    def blobs(self, name: str) -> Iterator[tuple[str, bytes]]:
        """Serialise the weights as the shared blobs of frozen tensors, and a main blob `name`.

        Raise ValueError if the weights have a `fault`.
        """
        if self.fault:
            raise ValueError(self.fault)
        own, shared = dict(self.tensors), dict[str, str]()
        for key in self.frozen:
            if own[key].nbytes >= _LEAST_SHARED_BYTES:
                content = pack({"tensor": own.pop(key)})
                blob = SHARED + hashlib.sha256(content).hexdigest()[:16]
                if blob not in shared.values():
                    yield blob, content
                shared[key] = blob
        yield (
            name,
            pack(own, {**self.metadata, **({_FROZEN: json.dumps(shared)} if shared else {})}),
        )

    @classmethod
    def read(cls, content: bytes, fetch: Fetch) -> Weights | None:
        """Read a main blob and the shared ones that it names. Returns None if one is missing."""
        tensors, metadata = safetensors.torch.load(content), metadata_of(content)
        shared: dict[str, str] = json.loads(metadata.pop(_FROZEN, "{}"))
        loaded = {}
        for blob in dict.fromkeys(shared.values()):
            if (part := fetch(blob)) is None:
                return None
            loaded[blob] = safetensors.torch.load(part)["tensor"]
        tensors |= {name: loaded[blob] for name, blob in shared.items()}
        return cls(tensors, metadata, shared.keys())


class Copier:
    """Copies a model's weights to the host many times, but a frozen tensor only when it changes."""

    def __init__(self) -> None:
        self._frozen: dict[str, tuple[int, Tensor]] = {}
        """For each frozen parameter, torch's count of changes to it, and its copy."""

    def copy(self, tensors: Mapping[str, Tensor]) -> Weights:
        """Copy a model's own parameters and buffers, as `state_dict(keep_vars=True)` gives them."""
        parameters = {n: t for n, t in tensors.items() if isinstance(t, torch.nn.Parameter)}
        # Checked first, since gathering shards would wait for ranks that have ended.
        if any(hasattr(p, "placements") or not p.numel() for p in parameters.values()):
            return Weights({}, fault="they are sharded over processes")
        frozen = {n: self._frozen_copy(n, p) for n, p in parameters.items() if not p.requires_grad}
        self._frozen = frozen
        copies = {n: frozen[n][1] if n in frozen else on_host(t) for n, t in tensors.items()}
        finite = all(copies[name].isfinite().all() for name in parameters.keys() - frozen.keys())
        return Weights(copies, {}, frozen.keys(), None if finite else "some are not finite")

    def _frozen_copy(self, name: str, parameter: Tensor) -> tuple[int, Tensor]:
        changes = 0 if parameter.is_inference() else parameter._version
        known = self._frozen.get(name)
        # torch does not count a change through `.data`, as to a moving average of the weights.
        if known and known[0] == changes and _sample(known[1]) == _sample(parameter):
            return known
        return changes, on_host(parameter)


def _sample(tensor: Tensor) -> object:
    values = tensor.detach().flatten()[:: tensor.numel() // _SAMPLE_SIZE + 1]
    return tensor.shape, tensor.dtype, values.tolist()


def standalone(load: Callable[[str], bytes], name: str) -> bytes:
    """Return a trial's main blob as one file, together with the shared tensors that it names."""
    content = load(name)
    weights = Weights.read(content, load) if _FROZEN in metadata_of(content) else None
    if weights is None:
        return content
    return pack({key: tensor.clone() for key, tensor in weights.tensors.items()}, weights.metadata)


def blob_name(kind: str, fold: int) -> str:
    """Return the name of a fold's blob, such as `weights` or `weights-1`."""
    return f"{kind}-{fold}" if fold else kind


def pack(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    """Serialise contiguous host tensors as a safetensors file, stamped with evolve's format."""
    return safetensors.torch.save(dict(tensors), {"evolve_format": FORMAT, **(metadata or {})})


def on_host(tensor: Tensor) -> Tensor:
    """Return a contiguous copy on the host that shares no memory, as safetensors needs."""
    return tensor.detach().cpu().clone(memory_format=torch.contiguous_format)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Put `prefix.` before each tensor's name, so that they form one section of a larger file."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors that `prefixed` was given with this prefix."""
    start = f"{prefix}."
    return {name[len(start) :]: t for name, t in tensors.items() if name.startswith(start)}
