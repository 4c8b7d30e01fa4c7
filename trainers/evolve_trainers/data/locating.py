"""Finding the file that a table's cell stands for."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from evolve.errors import UsageError
from evolve_trainers.data.images import Split
from evolve_trainers.data.tree import IMAGE_SUFFIXES, is_image, split_in, walk

_Parts = tuple[str, ...]


def _parts(path: str) -> _Parts:
    """A path's steps, without what systems and spreadsheets change: case, suffix, leading zeros."""
    steps = re.split(r"[/\\]+", unicodedata.normalize("NFC", path).casefold())
    stem = steps[-1].rpartition(".")[0] if is_image(steps[-1]) else steps[-1]
    if number := re.fullmatch(r"0*(\d+)(\.0+)?", stem):
        stem = number[1]
    return *(step for step in steps[:-1] if step not in ("", ".")), stem


class Locator:
    """A cell may be a path, the end of one, a bare id, or a path on its author's machine."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found: dict[tuple[str, Split | None], str | None] = {}

    @cached_property
    def _index(self) -> dict[str, list[tuple[_Parts, str]]]:
        index = defaultdict(list)
        start = len(os.path.join(self._folder, ""))
        for path in walk(self._folder, IMAGE_SUFFIXES):
            parts = _parts(path[start:])
            index[parts[-1]].append((parts, path))
        return index

    def find(self, cell: str, split: Split | None) -> str | None:
        """The file. Where several folders have one of that name, the split's own is meant."""
        if (cell, split) not in self._found:
            self._found[cell, split] = self._search(cell, split)
        return self._found[cell, split]

    def _search(self, cell: str, split: Split | None) -> str | None:
        written = cell.replace("\\", "/")
        bases = (self._folder, self._folder.parent) if "/" in written else (self._folder,)
        for base in bases:
            if os.path.isfile(path := os.path.join(base, written)):
                return path
        wanted, ranked = _parts(cell), defaultdict(list)
        for parts, path in self._index.get(wanted[-1], ()):
            shared = min(len(parts), len(wanted))
            unsaid = {split_in(step) for step in parts[:-shared]}
            # An image that is missing from training is never made up from the test split.
            is_test = "test" in unsaid and split in ("train", "valid")
            if parts[-shared:] == wanted[-shared:] and not is_test:
                exact = os.path.basename(written) in (Path(path).name, Path(path).stem)
                ranked[shared, split in unsaid, exact].append(path)
        best = ranked[max(ranked)] if ranked else [None]
        if len(best) > 1:
            raise UsageError(
                f"{cell!r} could be {best[0]} or {best[1]}. Write the folder into the cell too."
            )
        return best[0]

    def nowhere(self, cell: str) -> str:
        """The path by which to name a file that was not found."""
        return os.path.join(self._folder, cell)
