"""Stores a function's checkpoint as a safetensors file, so that loading one never runs code."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

SUFFIX = ".safetensors"
_FORMAT = "1"
_OUTLINE = "outline"


def pack(state: Any) -> bytes:
    """Serialise nested dicts, lists and tuples of JSON values, bytes, arrays and tensors."""
    arrays: dict[str, NDArray[Any]] = {}
    torch = sys.modules.get("torch")

    def stored(content: Any) -> str:
        arrays[str(len(arrays))] = np.frombuffer(content, np.uint8)
        return str(len(arrays) - 1)

    def outline(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, Mapping):  # as pairs, since an optimiser's keys are integers
            return ["dict", [[outline(key), outline(item)] for key, item in value.items()]]
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", list(map(outline, value))]
        if isinstance(value, bytes):
            return ["bytes", stored(value)]
        if isinstance(value, np.ndarray) and value.dtype.kind not in "OV":
            return ["array", stored(value.tobytes()), value.dtype.str, value.shape]
        if torch is not None and isinstance(value, torch.Tensor):
            flat = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
            return ["tensor", stored(flat), str(value.dtype).partition(".")[2], list(value.shape)]
        fix = "Save its state_dict()" if hasattr(value, "state_dict") else "Turn it into bytes"
        raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}. {fix}.")

    text = json.dumps(outline(state)).encode()
    arrays[_OUTLINE] = np.frombuffer(text, np.uint8)
    return safetensors.numpy.save(arrays, metadata={"evolve_format": _FORMAT})


def unpack(content: bytes) -> Any:
    """Rebuild the state that `pack` serialised, with tensors on the CPU."""
    arrays = safetensors.numpy.load(content)

    def restore(value: Any) -> Any:
        match value:
            case ["dict", pairs]:
                return {restore(key): restore(item) for key, item in pairs}
            case ["list" | "tuple" as kind, items]:
                return (list if kind == "list" else tuple)(map(restore, items))
            case ["bytes", name]:
                return arrays[name].tobytes()
            case ["array", name, dtype, shape]:
                return np.frombuffer(bytearray(arrays[name]), dtype).reshape(shape)
            case ["tensor", name, dtype, shape]:
                torch = importlib.import_module("torch")  # needed only if tensors were saved
                tensor = torch.empty(shape, dtype=getattr(torch, dtype))
                tensor.view(-1).view(torch.uint8).numpy()[:] = arrays[name]
                return tensor
        return value

    return restore(json.loads(arrays[_OUTLINE].tobytes()))
