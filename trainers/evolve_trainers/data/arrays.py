"""Bringing arrays of pixels to one layout and one range of values."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.core.data import DataInfo, Resize, Values
from evolve.errors import UsageError
from evolve_trainers.data.cache import WORTH_SHARING_BYTES, CacheError, shared_array

Rows = NDArray[np.int64]
"""Positions of examples in a data set."""

_USUAL_CHANNELS = (1, 3, 4)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FULL_SCALE = {"uint8": 1, "uint16": 257}  # types that state their range, and what divides it
_SLACK = 0.1  # of one level in 255: loose enough for float16


def channels_last(array: NDArray[Any], where: str) -> NDArray[Any]:
    """View a stack of images as count × height × width × channels."""
    if array.dtype.kind not in "buif" or array.ndim not in (3, 4) or 0 in array.shape:
        raise UsageError(
            f"{where} has shape {array.shape} and type {array.dtype}. Images must be numbers, "
            "shaped (count, height, width) or with channels first or last."
        )
    if array.ndim == 3:
        return array[..., None]
    return array.transpose(0, 2, 3, 1) if _channels_first(array.shape, where) else array


def _channels_first(shape: tuple[int, ...], where: str) -> bool:
    _, first, middle, last = shape
    if (first in _USUAL_CHANNELS) != (last in _USUAL_CHANNELS):
        return first in _USUAL_CHANNELS
    if first == middle or middle == last:  # square images leave the channels as the odd one out
        return first != middle
    if first == last:
        raise UsageError(
            f"{where} has shape {shape}, so either its second or its last axis could be the "
            "channels. Pad or resize the images to be square."
        )
    return first < last


@dataclass(frozen=True)
class Levels:
    """The range and precision of some images' pixel values, from which their scale is chosen."""

    low: float = 0.0
    high: float = 0.0
    """The highest pixel value.

    Like `low`, it stays 0 for 8-bit and 16-bit pixels, whose range is known.
    """
    whole: bool = True
    """Whether the values are whole numbers; for 16-bit pixels, once they are scaled to 0–255."""
    steps: bool = True
    """Whether the values would be whole numbers after multiplying by 255."""
    typed: bool = True
    """Whether the pixels are 8-bit or 16-bit integers, so that their type gives their range."""

    @property
    def scale(self) -> int:
        """The factor that brings the values to 0–255: 255 if they are from 0 to 1, else 1."""
        return 255 if self.low >= 0 and 0 < self.high < 1 + _SLACK / 255 else 1

    @property
    def values(self) -> Values:
        if self.low < 0 or self.high > 255 + _SLACK:
            return "raw"
        faint = 0 < self.high * self.scale < 1 - _SLACK
        return "bytes" if (self.steps if self.scale > 1 else self.whole) and not faint else "fine"

    def scale_for(self, values: Values, where: str) -> int:
        """Return the factor that brings these pixels to a model's range, or refuse them."""
        if values == "raw" and self.typed:
            raise UsageError(
                f"{where} holds ordinary pixels, but the training data had values outside 0–255. "
                "Prepare the images in the same way, and save them as floats in a .npz."
            )
        if values != "raw" and self.values == "raw":
            raise UsageError(
                f"{where} has values from {self.low:g} to {self.high:g}, unlike the training "
                "data. Give values from 0 to 255 or from 0 to 1."
            )
        return 1 if values == "raw" else self.scale

    def file_scale(self, info: DataInfo, where: str) -> int:
        """Return the factor that scales a new file's pixels as the training files were scaled.

        One file's values say too little: a dark scan may lie below 1 on a scale of 0–255.
        """
        if info.scale is None or info.reader == 1:
            return self.scale_for(info.values, where)
        if info.values != "raw" and (self.low < 0 or self.high * info.scale > 255 + _SLACK):
            raise UsageError(
                f"{where} has values from {self.low:g} to {self.high:g}, and the training images "
                f"had values from 0 to {255 // info.scale}. Prepare it in the same way."
            )
        return info.scale


def measure(pixels: NDArray[Any], where: str) -> Levels:
    """Measure the range and precision of one image or of a stack."""
    if divisor := _FULL_SCALE.get(pixels.dtype.name):
        whole = divisor == 1 or not (pixels % divisor).any()
        return Levels(whole=whole, steps=whole)
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite(high - low):
        row = int(np.argwhere(~np.isfinite(pixels))[0, 0])
        place = f" in image {row}" * (pixels.ndim == 4)
        raise UsageError(f"{where} has NaN or infinity{place}. Mend or drop that image.")
    return Levels(low, high, _whole(pixels, 1), high < 2 and _whole(pixels, 255), typed=False)


def _pieces(pixels: NDArray[Any]) -> list[slice]:
    """Cut a stack into slices of a few megabytes, so that arithmetic needs little memory."""
    step = max(2**20 // pixels[0].size, 1)
    return [slice(start, start + step) for start in range(0, len(pixels), step)]


def _whole(pixels: NDArray[Any], scale: int) -> bool:
    scaled = (pixels[piece].astype(np.float32) * scale for piece in _pieces(pixels))
    return all(np.abs(values - values.round()).max() < _SLACK for values in scaled)


def merge(levels: Sequence[Levels]) -> Levels:
    """Combine the levels of many images. They are stored as bytes if that suits most."""
    most = len(levels) / 2
    return Levels(
        low=min(one.low for one in levels),
        high=max(one.high for one in levels),
        whole=sum(one.whole for one in levels) > most,
        steps=sum(one.steps for one in levels) > most,
        typed=all(one.typed for one in levels),
    )


def rescale(pixels: NDArray[Any], scale: int, values: Values) -> NDArray[Any]:
    """Convert pixels to their stored form, which is from 0 to 255 unless they are raw."""
    kind = np.uint8 if values == "bytes" else np.float32
    divisor = _FULL_SCALE.get(pixels.dtype.name)
    if divisor == 1:
        return np.ascontiguousarray(pixels, kind)
    stored = np.empty(pixels.shape, kind)
    for piece in _pieces(pixels):
        floats: NDArray[Any] = pixels[piece].astype(np.float32)
        floats = floats / divisor if divisor else floats * scale
        stored[piece] = floats.round() if values == "bytes" else floats
    return stored


def with_channels(pixels: NDArray[Any], channels: int, where: str) -> NDArray[Any]:
    """Turn stored pixels from grey to colour or back, so that they have these channels."""
    found = pixels.shape[-1]
    if found == channels:
        return pixels
    if found == 1:
        return pixels.repeat(channels, axis=-1)
    if (found, channels) == (3, 1):
        grey: NDArray[Any] = (pixels @ LUMA)[..., None]
        return grey.round().astype(np.uint8) if pixels.dtype == np.uint8 else grey
    raise UsageError(
        f"{where} has {found} channels where {channels} are needed. Prepare all images alike."
    )


def visible(
    height: int, width: int, to_height: int, to_width: int, resize: Resize
) -> tuple[slice, slice]:
    """Return the rows and columns of an image that are resized to the given size.

    To `crop` is to keep the largest central part that has the proportions of that size.
    """
    if resize == "stretch":
        return slice(None), slice(None)
    rows = min(height, max(round(width * to_height / to_width), 1))
    columns = min(width, max(round(height * to_width / to_height), 1))
    top, left = (height - rows) // 2, (width - columns) // 2
    return slice(top, top + rows), slice(left, left + columns)


def converted(
    convert: Callable[[slice], NDArray[Any]], count: int, key: Callable[[], object]
) -> NDArray[Any]:
    """Convert `count` images slice by slice, and return them as one array, cached if large."""
    image_bytes = convert(slice(1)).nbytes
    step = max(2**22 // image_bytes, 1)

    def batches() -> Iterator[NDArray[Any]]:
        return (convert(slice(start, start + step)) for start in range(0, count, step))

    if count * image_bytes >= WORTH_SHARING_BYTES:
        with suppress(CacheError):  # arrays need no cache
            return shared_array(key(), count, batches)
    return convert(slice(None))


def resized(pixels: NDArray[Any], info: DataInfo) -> NDArray[Any]:
    """Resize a data set's stored images to the size that networks see."""
    if pixels.shape[1:3] == (info.height, info.width):
        return pixels

    def key() -> object:
        digest = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()
        return digest, pixels.shape, info.height, info.width

    return converted(lambda some: resized_batch(pixels[some], info), len(pixels), key)


def resized_batch(pixels: NDArray[Any], info: DataInfo) -> NDArray[Any]:
    """Resize a few stored images to the size that networks see."""
    size = info.height, info.width
    if pixels.shape[1:3] == size:
        return pixels
    import torch

    planes = torch.tensor(pixels).permute(0, 3, 1, 2)
    planes = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
    return planes.permute(0, 2, 3, 1).contiguous().numpy()
