"""Reading files that hold whole arrays once for each machine, whose workers then map the result."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from evolve_trainers.data.cache import (
    WORTH_SHARING_BYTES,
    CacheError,
    cached,
    map_array,
    open_cached,
)
from evolve_trainers.data.images import Source
from evolve_trainers.data.pictures import stamp_files
from evolve_trainers.data.summary import Summary


def unpacked(files: Iterable[Path], test: bool, read: Callable[[], Source | None]) -> Source | None:
    """What `read` makes of these files. It is kept as a `.npy`, with all else behind it as JSON."""

    def write(path: Path) -> None:
        with path.open("wb") as file:
            if (source := read()) is None:
                return
            assert isinstance(source.images, np.ndarray)
            facts = vars(source) | {
                "images": None,
                "survey": asdict(Summary.of_array(source.images, source.name)),
            }
            np.save(file, source.images)
            file.write(json.dumps(facts, default=np.ndarray.tolist).encode())

    paths = sorted(path for path in files if path.is_file())
    if sum(path.stat().st_size for path in paths) < WORTH_SHARING_BYTES:
        return read()
    try:
        file = open_cached(cached((stamp_files(map(str, paths)), test), ".npy"), write)
    except CacheError:  # arrays need no cache
        return read()
    if not file.read(1):
        file.close()
        return None
    images = map_array(file)
    file.seek(images.offset + images.nbytes)
    facts = json.load(file)
    return Source(
        *(facts["name"], images, np.array(facts["labels"], np.int64), tuple(facts["classes"])),
        valid=facts["valid"] and np.array(facts["valid"]),
        summary=Summary.from_json(facts["survey"]),
        flip=facts["flip"],
    )
