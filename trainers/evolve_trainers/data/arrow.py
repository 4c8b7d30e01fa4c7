"""Reading Parquet files, and the Arrow files of Hugging Face's `save_to_disk`."""

from __future__ import annotations

import bisect
import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evolve.errors import UsageError, missing_extra
from evolve.settings.data import DataSettings
from evolve_trainers.data import columns
from evolve_trainers.data.cache import cached, make_once
from evolve_trainers.data.images import Source, Split
from evolve_trainers.data.labels import as_labels
from evolve_trainers.data.locating import Locator
from evolve_trainers.data.pictures import Content, Files, StoredPictures, as_content, stamp_files

try:
    import pyarrow
    from pyarrow import parquet
except ImportError:
    raise missing_extra("data", "Reading Parquet and Arrow files") from None


@dataclass(frozen=True)
class Cells:
    """Implements `StoredPictures` for a column of Arrow files, which are mapped and not loaded."""

    shards: list[Path]
    mapped: list[Path]
    """Each shard as an Arrow file."""
    starts: list[int]
    column: str
    thread_safe: ClassVar[bool] = True

    @cached_property
    def _columns(self) -> list[Any]:
        return [_map(path).column(self.column) for path in self.mapped]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    def _place(self, row: int) -> tuple[int, int]:
        shard = bisect.bisect(self.starts, row) - 1
        return shard, int(row) - self.starts[shard]

    def name(self, row: int) -> str:
        shard, place = self._place(row)
        return f"{self.shards[shard]}, row {place}"

    def read(self, row: int) -> Content:
        shard, place = self._place(row)
        return as_content(self._columns[shard][place].as_py(), self.shards[shard].parent)

    def stamp(self, rows: Iterable[int]) -> str:
        return f"{stamp_files(map(str, self.shards))} {self.column} {list(map(int, rows))}"


def read_shards(
    name: str, root: Path, splits: dict[Split, list[Path]], options: DataSettings, test: bool
) -> Source | None:
    """The columns are those of the first training shard."""
    where, schema = str(splits["train"][0]), _schema(splits["train"][0])
    image, label = columns.image_and_label(schema.names, options, where)
    own = splits.get("test" if test else "train", [])
    shards = own + ([] if test else splits.get("valid", []))
    headers = [set(_schema(shard).names) for shard in shards]
    if test and not (shards and label in headers[0]):
        return None
    for shard, header in zip(shards, headers, strict=True):
        for lacking in {image, label} - header:
            raise UsageError(f"{shard} lacks the column {lacking!r} that {where} has.")

    cells = [_cells(shard, label) for shard in shards]
    values = list(itertools.chain(*cells))
    if test and all(value in (None, -1) for value in values):
        return None
    if not values:
        raise UsageError(f"{where} has no rows. Give the files that hold the images.")
    (labels,), classes = as_labels([values], _class_names(schema, label), name)
    starts = [0, *itertools.accumulate(map(len, cells))]
    valid = np.arange(len(labels)) >= starts[len(own)]

    def steering(usual: tuple[str, ...]) -> list[str] | None:
        for column in columns.matching(set.intersection(*headers), usual):
            found = [cell for shard in shards for cell in _cells(shard, column)]
            if None in found:
                raise UsageError(f"Row {found.index(None)} of {name} has no {column}. Fill it in.")
            return [str(cell).removesuffix(".0") for cell in found]
        return None

    folds_and_groups = (
        (None, None)
        if test
        else columns.folds_and_groups(steering(columns.FOLD), steering(columns.GROUP), name)
    )
    pictures = _pictures(root, shards, starts, image, "test" if test else "train")
    return Source(
        name, pictures, labels, classes, valid if valid.any() else None, *folds_and_groups
    )


def _pictures(
    root: Path, shards: list[Path], starts: list[int], column: str, split: Split
) -> StoredPictures:
    kind = _schema(shards[0]).field(column).type
    if str(kind).endswith("string") or pyarrow.types.is_integer(kind):
        locator = Locator(root)
        names = [str(cell) for shard in shards for cell in _cells(shard, column)]
        return Files([locator.find(name, split) or locator.nowhere(name) for name in names])
    return Cells(shards, [_as_arrow(shard, column) for shard in shards], starts, column)


@contextmanager
def _reading(shard: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pyarrow.ArrowException) as error:
        raise UsageError(
            f"{shard} is not a whole Parquet or Arrow file ({error}). Fetch it again; in a git "
            "clone, run: git lfs pull"
        ) from None


def _is_arrow(shard: Path) -> bool:
    return shard.suffix.lower() == ".arrow"


def _map(path: Path) -> Any:
    file = pyarrow.memory_map(str(path))
    has_footer = file.read_at(6, 0) == b"ARROW1"
    return (pyarrow.ipc.open_file if has_footer else pyarrow.ipc.open_stream)(file).read_all()


def _schema(shard: Path) -> Any:
    with _reading(shard):
        return _map(shard).schema if _is_arrow(shard) else parquet.read_schema(shard)


def _cells(shard: Path, column: str) -> list[Any]:
    with _reading(shard):
        table = _map(shard) if _is_arrow(shard) else parquet.ParquetFile(shard).read([column])
        return list(table.column(column).to_pylist())


def _as_arrow(shard: Path, column: str) -> Path:
    """Parquet can be read only a row group at a time, so its images are copied out once."""

    def batches() -> Iterator[Any]:
        with _reading(shard):
            yield from parquet.ParquetFile(shard).iter_batches(256, columns=[column])

    def write(path: Path) -> None:
        schema = pyarrow.schema([_schema(shard).field(column)])
        with pyarrow.ipc.new_stream(str(path), schema) as writer:
            for batch in batches():
                writer.write_batch(batch)

    if _is_arrow(shard):
        return shard
    return make_once(cached((stamp_files([str(shard)]), column), ".arrow"), write)


def _class_names(schema: Any, label: str) -> list[str] | None:
    """Hugging Face keeps them in the schema."""
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]
        return list(feature["names"])
    except (TypeError, KeyError, ValueError):
        return None
