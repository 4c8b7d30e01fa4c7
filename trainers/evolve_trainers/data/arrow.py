"""Reading Parquet files, and the Arrow files of Hugging Face's `save_to_disk`."""

from __future__ import annotations

import bisect
import itertools
import json
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np

from evolve.errors import UsageError, missing_extra
from evolve.settings.data import DataSettings
from evolve_trainers.data import columns
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.cache import cached, open_cached
from evolve_trainers.data.images import Source
from evolve_trainers.data.labelled import entries_of, source_of
from evolve_trainers.data.pictures import Content, Files, StoredPictures, as_content, stamp_files
from evolve_trainers.data.sheets import Locator
from evolve_trainers.data.splits import split_columns, splits_by_columns, splits_by_folders
from evolve_trainers.data.tree import Split

try:
    import pyarrow
    from pyarrow import parquet
except ImportError:
    raise missing_extra("data", "Reading Parquet and Arrow files") from None


@dataclass(frozen=True)
class Cells:
    """Reads images from one column of Parquet or Arrow files, which are mapped and not loaded."""

    shards: list[Path]
    starts: list[int]
    column: str
    rows: Rows
    """The pictures' positions among all rows of the shards."""
    thread_safe: ClassVar[bool] = True

    @cached_property
    def _columns(self) -> list[Any]:
        parquets = [shard for shard in self.shards if not _is_arrow(shard)]
        tables = {}
        if parquets:
            held = _as_arrow(parquets, self.column)
            weakref.finalize(self, held.close)
            file = pyarrow.memory_map(held.name)
            tables = {shard: pyarrow.ipc.open_stream(file).read_all() for shard in parquets}
        return [(tables[s] if s in tables else _map(s)).column(self.column) for s in self.shards]

    def open(self) -> None:
        """Map the shards now, so that a damaged shard is not reported as many damaged images."""
        assert self._columns

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    def _place(self, row: int) -> tuple[int, int]:
        shard = bisect.bisect(self.starts, self.rows[row]) - 1
        return shard, int(self.rows[row]) - self.starts[shard]

    def name(self, row: int) -> str:
        shard, place = self._place(row)
        return f"{self.shards[shard]}, row {place}"

    def read(self, row: int) -> Content:
        shard, place = self._place(row)
        return as_content(self._columns[shard][place].as_py(), self.shards[shard].parent)

    def stamp(self, rows: Iterable[int]) -> str:
        places = self.rows[list(rows)].tolist()
        return f"{stamp_files(map(str, self.shards))} {self.column} {places}"


def read_shards(
    name: str, root: Path, splits: dict[Split, list[Path]], options: DataSettings, test: bool
) -> Source | None:
    """Read the test split from Parquet or Arrow shards if `test`, or else the other splits."""
    train = splits["train"]
    split: Split = "test" if test else "valid"
    where, schema = str(train[0]), _schema(train[0])
    common = set.intersection(*(set(_schema(shard).names) for shard in train))

    def texts(column: str) -> list[str]:
        return [str(cell) for shard in train for cell in _cells(shard, column)]

    def fault(row: int, message: str) -> UsageError:
        return UsageError(f"{name}, row {row}: {message}")

    short = [one.name for one in schema if one.name in common and _may_give_splits(one)]
    # Shards that are sorted into splits already may note where their rows once were.
    named = split_columns(short, texts, options.label_column) if "valid" not in splits else []
    header = [column for column in schema.names if column not in named]
    image, label = columns.image_and_label(header, options, where)
    shards = train + splits.get(split, [])
    if test and len(shards) > len(train) and label not in _schema(shards[-1]).names:
        return None
    headers = [set(_schema(shard).names) for shard in shards]
    for shard, present in zip(shards, headers, strict=True):
        for lacking in {image, label} - present:
            raise UsageError(f"{shard} lacks the column {lacking!r} that {where} has.")

    cells = [_cells(shard, label) for shard in shards]
    starts = [0, *itertools.accumulate(map(len, cells))]
    if not (count := starts[len(train)]):
        raise UsageError(f"{where} has no rows. Give the files that hold the images.")
    own: list[Split] | None = splits_by_columns(named, texts, fault)
    paths = _paths(root, shards, image, len(train), split)
    if paths and not own and len(splits) == 1:
        own = splits_by_folders(paths, root, fault)
    of_rows = np.array([*(own or ["train"] * count), *[split] * (starts[-1] - count)])
    rows = np.flatnonzero((of_rows == "test") == test)
    every = list(itertools.chain(*cells))
    values = [every[row] for row in rows]
    if test and all(value in (None, -1) for value in values):
        return None
    if not values:
        raise UsageError(f"{where} has only test images. Give the files of training images.")

    def filled(column: str) -> list[str]:
        found = [cell for shard in shards for cell in _cells(shard, column)]
        for row in (row for row in rows if found[row] is None):
            raise UsageError(f"Row {row} of {name} has no {column}. Fill it in.")
        return [str(found[row]).removesuffix(".0") for row in rows]

    entries = entries_of(rows, values, of_rows[rows].tolist(), set.intersection(*headers), filled)
    if paths:
        pictures: StoredPictures = Files([paths[row] for row in rows])
    else:
        first = len(train) if rows[0] >= count else 0  # test shards need no copy of the others
        offsets = [start - starts[first] for start in starts[first:]]
        pictures = Cells(shards[first:], offsets, image, rows - starts[first])
        pictures.open()
    return source_of(name, pictures, entries, name, _class_names(schema, label))


def _may_give_splits(field: Any) -> bool:
    types = pyarrow.types
    kinds = (types.is_dictionary, types.is_boolean, types.is_integer, types.is_floating)
    return str(field.type).endswith("string") or any(is_kind(field.type) for is_kind in kinds)


def _paths(root: Path, shards: list[Path], column: str, train: int, split: Split) -> list[str]:
    """List the files that a column names, if any. The first `train` shards are for training."""
    kind = _schema(shards[0]).field(column).type
    if not (str(kind).endswith("string") or pyarrow.types.is_integer(kind)):
        return []
    locator = Locator(root)
    return [
        locator.find(name, "test" if split == "test" and place >= train else "train")
        or locator.missing_path(name)
        for place, shard in enumerate(shards)
        for name in map(str, _cells(shard, column))
    ]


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


def _as_arrow(shards: list[Path], column: str) -> BinaryIO:
    """Copy a column of Parquet shards into one cached Arrow file, and open that file.

    Parquet can be read only a row group at a time, while Arrow can be mapped and read by row.
    """

    def batches(shard: Path) -> Iterator[Any]:
        with _reading(shard):
            yield from parquet.ParquetFile(shard).iter_batches(256, columns=[column])

    def write(path: Path) -> None:
        with pyarrow.OSFile(str(path), "wb") as file:
            for shard in shards:  # one stream after another
                schema = pyarrow.schema([_schema(shard).field(column)])
                with pyarrow.ipc.new_stream(file, schema) as writer:
                    for batch in batches(shard):
                        writer.write_batch(batch)

    return open_cached(cached((stamp_files(map(str, shards)), column), ".arrow"), write)


def _class_names(schema: Any, label: str) -> list[str] | None:
    """Return the class names that Hugging Face keeps in a schema, if they are there."""
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]
        return list(feature["names"])
    except (TypeError, KeyError, ValueError):
        return None
