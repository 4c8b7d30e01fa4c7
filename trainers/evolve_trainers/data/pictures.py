"""Images that are read one at a time on every core, and how one is decoded and brought to size."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

import joblib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from rich.console import Console
from rich.progress import track

from evolve.core.data import DataInfo, Resize, Values
from evolve_trainers.data.arrays import Rows, channels_last, rescale, visible, with_channels
from evolve_trainers.data.deep import decode_deep
from evolve_trainers.data.tree import pillow_formats

Content = bytes | NDArray[Any]
"""An image file's bytes, or pixels with their channels last."""

_BATCH = 64
_WORTH_SHOWING = 1000

T = TypeVar("T")


class Pictures(Protocol):
    """Images that are read one at a time, and that can be pickled for loader workers."""

    thread_safe: ClassVar[bool]

    def name(self, row: int) -> str:
        """Return what a message calls this picture."""

    def read(self, row: int) -> Content:
        """Read a picture without decoding it."""


class StoredPictures(Pictures, Protocol):
    """Pictures that are stored in files, so that a change to them can be noticed cheaply."""

    def stamp(self, rows: Iterable[int]) -> str:
        """Return a text that changes whenever one of these pictures does, without reading them."""


@dataclass(frozen=True)
class Files:
    """Reads images one at a time from a list of file paths."""

    paths: Sequence[str]
    thread_safe: ClassVar[bool] = True

    def name(self, row: int) -> str:
        return self.paths[row]

    def read(self, row: int) -> bytes:
        with open(self.paths[row], "rb") as file:
            return file.read()

    def stamp(self, rows: Iterable[int]) -> str:
        return stamp_files(self.paths[row] for row in rows)


def stamp_files(paths: Iterable[str]) -> str:
    """Hash where the files are and when they last changed."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(os.path.abspath(path)) + b"\0")
        with suppress(OSError):  # reading it will name the fault
            status = os.stat(path)
            digest.update(b"%d %d %d" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


def as_content(image: Any, folder: Path, reader: int = 2) -> Content:
    """Convert a tensor, array, Pillow image, path or Hugging Face cell to bytes or pixels."""
    if isinstance(image, Mapping):
        image = image.get("bytes") or image.get("path")
    if image is None:
        raise ValueError("it is empty")
    if isinstance(image, str | os.PathLike):
        return (folder / image).read_bytes()
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        return pixels_of(image, reader)
    if hasattr(image, "detach"):
        image = image.detach().cpu()
        image = (image.float() if image.is_floating_point() else image).numpy()
    pixels: NDArray[Any] = channels_last(np.asarray(image)[None], "As a stack of one, it")[0]
    return pixels


def decode(content: Content, least_side: int, reader: int) -> tuple[NDArray[Any], tuple[int, int]]:
    """Return a picture's pixels, and its true height and width.

    A JPEG may be decoded at a smaller size, of at least `least_side`. `reader` is `data.reader`.
    """
    if isinstance(content, bytes) and reader > 1 and (deep := decode_deep(content)) is not None:
        content = deep
    if not isinstance(content, bytes):
        return content, (content.shape[0], content.shape[1])
    with Image.open(io.BytesIO(content), formats=pillow_formats()) as image:
        width, height = image.size
        image.draft(None, (least_side, least_side))
        shrunk = image.size != (width, height)
        pixels = pixels_of(image, reader)
    if not shrunk:
        return pixels, (pixels.shape[0], pixels.shape[1])
    turned = (pixels.shape[0] > pixels.shape[1]) != (height > width)
    return pixels, (width, height) if turned else (height, width)


def pixels_of(image: Image.Image, reader: int) -> NDArray[Any]:
    """Return an image's pixels upright, as grey or RGB, and on white where it is transparent."""
    # Mode I may hold any integers. To judge each image by its own values would mix two scales.
    may_be_16_bit = image.mode.startswith("I;16") or image.format in ("PNG", "PPM") or reader == 1
    image = image.copy()  # it may be the caller's own
    with suppress(Exception):  # damaged metadata does not spoil a picture
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":
        deep = np.asarray(image)[..., None]
        is_16_bit = may_be_16_bit and image.mode != "F" and deep.min() >= 0 and deep.max() < 2**16
        return deep.astype(np.uint16 if is_16_bit else np.float32)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def explain(error: Exception) -> str:
    """Say in a few words why a picture could not be read."""
    if isinstance(error, UnidentifiedImageError):
        return "not an image in a format that can be read"
    return str(getattr(error, "strerror", None) or error) or type(error).__name__


@dataclass(frozen=True)
class Form:
    """The size, channels and range of values to which a data set's pictures are brought."""

    height: int
    width: int
    channels: int
    values: Values
    scale: int
    """The factor that brings pixels to 0–255, if their type does not give their range."""
    resize: Resize = field(repr=False)
    reader: int = field(repr=False)

    @classmethod
    def of(cls, info: DataInfo, scale: int) -> Form:
        """Return the form of the images on which a model was trained."""
        size = info.height, info.width, info.channels
        return cls(*size, info.values, scale, info.resize, info.reader)

    def key(self, digest: str, *more: str) -> tuple[object, ...]:
        """Make the cache key for the pictures `digest` in this form. Older runs keep their keys."""
        newer = () if (self.resize, self.reader) == ("crop", 1) else (self.resize, self.reader)
        return digest, self, *more, *newer

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.values == "bytes" else np.float32)

    def decode(self, content: Content) -> NDArray[Any]:
        """Decode a picture with enough detail for this form."""
        return decode(content, 2 * max(self.height, self.width), self.reader)[0]

    def fit(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Resize and rescale one decoded picture to this form's size, channels and range."""
        height, width, _ = pixels.shape
        pixels = pixels[visible(height, width, self.height, self.width, self.resize)]
        if self.values == "raw" and self.reader > 1:  # 16-bit files share the others' scale
            pixels = pixels.astype(np.float32)
        pixels = rescale(pixels, self.scale, self.values)
        if pixels.shape[:2] != (self.height, self.width):
            is_rgb = pixels.dtype == np.uint8 and pixels.shape[2] == 3
            planes = [pixels] if is_rgb else list(np.moveaxis(pixels, 2, 0))
            size, kernel = (self.width, self.height), Image.Resampling.BILINEAR
            pixels = np.dstack(
                [np.asarray(Image.fromarray(p).resize(size, kernel)) for p in planes]
            )
        return with_channels(pixels, self.channels, "it")


def in_batches(
    work: Callable[[Rows], T], pictures: Pictures, rows: Rows, doing: str | None = None
) -> Iterator[T]:
    """Yield the result of `work` on each batch of rows. `doing` titles a progress bar."""
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    # Threads, since decoders release the interpreter's lock and no process can be left behind.
    threads = min(joblib.cpu_count(), len(batches)) if pictures.thread_safe else 1
    parallel = joblib.Parallel(threads, backend="threading")
    # In rounds, so that results never pile up ahead of whoever takes them.
    rounds = (
        batches[start : start + 16 * threads] for start in range(0, len(batches), 16 * threads)
    )
    results = (one for some in rounds for one in parallel(map(joblib.delayed(work), some)))
    if doing and len(rows) >= _WORTH_SHOWING:
        title = f"{doing} {len(rows):,} images"
        return iter(track(results, title, len(batches), console=Console(stderr=True)))
    return results
