"""Check that every picture can be read, and summarise the pictures' sizes, values and hashes."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data.arrays import Levels, Rows, measure, merge, rescale
from evolve_trainers.data.cache import cached, read_cached
from evolve_trainers.data.pictures import Content, StoredPictures, decode, explain, in_batches
from evolve_trainers.data.similar import SIDE, Thumbnails, thumbnails

_DRAFT_SIDE = 64
_NAMED = 20


class PictureSummary(NamedTuple):
    """The hashes, size, range of values and thumbnail of one picture."""

    digest: bytes
    size: tuple[int, int]
    channels: int
    levels: Levels
    identity: str
    thumbnail: bytes


@dataclass(frozen=True)
class Summary:
    """The size and range of a data set's readable pictures, and the faults of the others."""

    digest: str
    """A hash of the stored content, so it depends neither on where that lies nor on the decoder."""
    height: int
    width: int
    """The images' width. If their sizes vary, this and `height` are the median short side."""
    channels: int
    levels: Levels
    faults: list[tuple[int, str]]
    """The position of each unreadable picture among the checked rows, with the reason."""
    identities: str = ""
    """Each readable picture's pixel hash, joined. Copies have the same, whatever their format."""
    thumbnails: str = ""
    """Each readable picture's thumbnail, joined and in base64. An array's summary has none."""
    long_side: int = 0
    """The median of the pictures' long sides."""

    @classmethod
    def of(cls, summaries: Sequence[PictureSummary | str]) -> Summary:
        faults = [(place, one) for place, one in enumerate(summaries) if isinstance(one, str)]
        good = [one for one in summaries if isinstance(one, PictureSummary)]
        if not good:
            return cls("", 0, 0, 0, Levels(), faults)
        height, width = good[0].size
        if any(one.size != (height, width) for one in good):
            height = width = statistics.median_high(min(one.size) for one in good)
        digest = hashlib.sha256(b"".join(one.digest for one in good)).hexdigest()
        channels = max(one.channels for one in good)
        levels, identities = merge([one.levels for one in good]), (one.identity for one in good)
        small = base64.b64encode(b"".join(one.thumbnail for one in good)).decode()
        long_side = statistics.median_high(max(one.size) for one in good)
        joined = "".join(identities)
        return cls(digest, height, width, channels, levels, faults, joined, small, long_side)

    @classmethod
    def of_array(cls, images: NDArray[Any], where: str) -> Summary:
        digest, levels = hashlib.sha256(repr(images.shape).encode()), measure(images, where)
        identities: list[str] = []
        for start in range(0, len(images), 256):  # as stored, so that layout and range do not count
            stored = rescale(images[start : start + 256], levels.scale, levels.values)
            digest.update(stored.data)
            identities += map(_identity, stored)
        _, height, width, channels = images.shape
        return cls(digest.hexdigest(), height, width, channels, levels, [], "".join(identities))

    def size_under(self, options: DataSettings) -> tuple[int, int]:
        """Choose the height and width to which these pictures are brought."""
        height, width = self.height, self.width
        side = min(height, width)
        if options.resize == "stretch":  # a square with as many pixels as a typical picture
            side = math.isqrt(side * max(height, width, self.long_side))
        if options.image_size or max(height, width) > options.max_size or height == width:
            height = width = options.image_size or min(side, options.max_size)
        return height, width

    def unpack_thumbnails(self) -> Thumbnails:
        return np.frombuffer(base64.b64decode(self.thumbnails), np.uint8).reshape(-1, SIDE, SIDE)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Summary:
        return replace(cls(**stored), levels=Levels(**stored["levels"]))


def summarize_picture(content: Content, reader: int) -> PictureSummary:
    """Decode a picture, and return its hashes, size, range of values and thumbnail."""
    pixels, size = decode(content, _DRAFT_SIDE, reader)
    stored = content if isinstance(content, bytes) else repr(size).encode() + content.tobytes()
    is_grey = pixels.shape[2] == 3 and all(
        np.array_equal(pixels[..., 0], pixels[..., other]) for other in (1, 2)
    )
    channels = 1 if is_grey else pixels.shape[2]
    levels = measure(pixels, "it")
    identity = _identity(rescale(pixels[..., :channels], levels.scale, levels.values))
    digest, small = hashlib.sha256(stored).digest(), thumbnails(pixels[None]).tobytes()
    return PictureSummary(digest, size, channels, levels, identity, small)


def identity(content: bytes) -> str:
    """Hash an example's content to 16 hex digits, short enough to keep for every example."""
    return hashlib.sha256(content).hexdigest()[:16]


def _identity(pixels: NDArray[Any]) -> str:
    return identity(repr(pixels.shape).encode() + pixels.tobytes())


def summarize(pictures: StoredPictures, rows: Rows, reader: int) -> Summary:
    """Check these pictures, or read the summary that this machine has cached for them."""

    def look(row: int) -> PictureSummary | str:
        try:
            return summarize_picture(pictures.read(row), reader)
        except Exception as error:  # decoders raise nearly anything on a damaged file
            return explain(error)

    def write(path: Path) -> None:
        batches = in_batches(lambda some: list(map(look, some)), pictures, rows, "Checking")
        found = Summary.of([one for batch in batches for one in batch])
        path.write_text(json.dumps(asdict(found)))

    key: object = pictures.stamp(rows), reader, [field.name for field in fields(Summary)]
    while True:
        found = Summary.from_json(json.loads(read_cached(cached(key, ".json"), write)))
        # A fault may have been the disk's, or that of an older decoder.
        mended = [
            place for place, _ in found.faults if isinstance(look(rows[place]), PictureSummary)
        ]
        if not mended:
            return found
        key = key, mended


def name_unreadable(faults: Mapping[str, str]) -> str:
    """List the unreadable pictures, one on each line with its reason."""
    lines = [f"  {name}: {reason}" for name, reason in list(faults.items())[:_NAMED]]
    if len(faults) > _NAMED:
        lines.append(f"  and {len(faults) - _NAMED:,} more")
    count = "1 image" if len(faults) == 1 else f"{len(faults):,} images"
    return "\n".join([f"{count} cannot be read:", *lines])


def unreadable(faults: Mapping[str, str], also: str = "") -> UsageError:
    """Make the error for unreadable pictures. `also` offers another remedy."""
    return UsageError(f"{name_unreadable(faults)}\nMend or remove what is listed{also}.")
