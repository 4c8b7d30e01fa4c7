"""Decoding the images that Pillow refuses or reads with too few bits.

Those are TIFFs with signed, 32-bit or floating samples or with many bands, and 16-bit colour.
"""

from __future__ import annotations

import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve_trainers.data.arrays import channels_last

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_PNG = re.compile(rb"\x89PNG.{20}\x10[\x02\x04\x06]", re.DOTALL)
_DEEP_PPM = re.compile(rb"P6\s+(\d+)\s+(\d+)\s+(\d{4,5}|[3-9]\d\d)\s")
_JPEG_2000 = re.compile(rb"\0\0\0\x0cjP  .{0,200}?ihdr.{8}\0[\x03\x04][\x08-\x0f]", re.DOTALL)


def decode_deep(content: bytes) -> NDArray[Any] | None:
    """Decode an image of high bit depth or many bands, or return None if Pillow can read it."""
    if content.startswith(TIFF_STARTS):
        return _tiff(content)
    if header := _DEEP_PPM.match(content):
        width, height, highest = map(int, header.groups())
        samples = np.frombuffer(content, ">u2", height * width * 3, header.end())
        return np.asarray((samples * (65535 / highest)).round(), np.uint16).reshape(height, -1, 3)
    if _DEEP_PNG.match(content) or _JPEG_2000.match(content):
        import imagecodecs

        read = imagecodecs.png_decode if _DEEP_PNG.match(content) else imagecodecs.jpeg2k_decode
        pixels: NDArray[Any] = read(content)
        return _on_white(pixels) if pixels.shape[2] in (2, 4) else pixels
    return None


def _tiff(content: bytes) -> NDArray[Any] | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        series, page = file.series[0], file.pages.first
        has_alpha = any(page.extrasamples)
        has_bands = len(page.extrasamples) > has_alpha or series.shape != page.shape
        is_plain = page.bitspersample <= 8 and page.sampleformat == 1
        if is_plain and not has_bands:
            return None
        pixels = np.atleast_2d(series.asarray())
        if pixels.ndim > 3:
            raise ValueError(f"it holds a stack of images, of shape {pixels.shape}")
        if pixels.ndim == 3 and (axis := re.search("[SC]", series.axes)):
            pixels = np.moveaxis(pixels, axis.start(), 2)
        else:
            pixels = channels_last(pixels[None], "As a stack of one, it")[0]
        orientation = int(page.tags.valueof("Orientation", 1))
    # Writers call the last of four bands alpha unless told otherwise. A true one is often opaque.
    is_alpha = has_alpha and pixels.shape[2] in (2, 4) and pixels.dtype == np.uint16
    if is_alpha and pixels[..., -1].max() == 65535:
        pixels = _on_white(pixels)
    return np.ascontiguousarray(_upright(pixels, orientation))


def _on_white(pixels: NDArray[Any]) -> NDArray[Any]:
    """Lay 16-bit pixels, whose last channel is their opacity, on a white background."""
    opacity = pixels[..., -1:] / 65535
    return np.asarray((pixels[..., :-1] * opacity + 65535 * (1 - opacity)).round(), np.uint16)


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply a TIFF's orientation tag, which is from 1 to 8."""
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return np.flip(pixels, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])
