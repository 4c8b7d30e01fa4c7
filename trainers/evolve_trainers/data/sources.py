"""Recognising what `--dataset` names, and reading it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from evolve.errors import UsageError, unknown
from evolve.settings.data import DataSettings
from evolve_trainers.data import catalogue, objects, shards
from evolve_trainers.data.cache import (
    WORTH_SHARING_BYTES,
    CacheError,
    cached,
    map_array,
    open_cached,
)
from evolve_trainers.data.cifar import find_cifar, read_cifar
from evolve_trainers.data.folders import read_folders
from evolve_trainers.data.idx import find_idx, read_idx
from evolve_trainers.data.images import Source
from evolve_trainers.data.kaggle import find_sheet, read_sheets
from evolve_trainers.data.lists import with_named_splits
from evolve_trainers.data.npz import read_npz
from evolve_trainers.data.pictures import Files, stamp_files
from evolve_trainers.data.summary import Summary
from evolve_trainers.data.tree import holds_images, is_sheet, unwrapped


def read_source(
    dataset: str, options: DataSettings, test: bool = False, pickled: bytes | None = None
) -> Source | None:
    """Read a data set's test split if `test`, or else its training and validation splits.

    Return None if the test split is asked for and there is none.
    """
    source = _read(dataset, options, test and not options.split_by_name, pickled)
    if options.split_by_name is False or (test and not options.split_by_name):
        return source
    is_unsplit = source and isinstance(source.images, Files) and source.valid is None
    if source and is_unsplit and not _has_test_split(dataset, options):
        return with_named_splits(source, options, test)
    if options.split_by_name:
        raise UsageError(
            f"data.split_by_name is for image files that nothing else splits, which {dataset} is "
            "not. Remove the setting."
        )
    return source


def _has_test_split(dataset: str, options: DataSettings) -> bool:
    try:
        return _read(dataset, options, True, None) is not None
    except UsageError:  # it has one, with a fault that is reported when it is used
        return True


def _read(dataset: str, options: DataSettings, test: bool, pickled: bytes | None) -> Source | None:
    if options.class_level:
        if catalogue.catalogue_name(dataset) or not Path(dataset).is_dir():
            raise UsageError(
                f"data.class_level is for class folders, and {dataset} is no folder. Check "
                "--dataset, or remove the setting."
            )
        return read_folders(Path(dataset).absolute(), options, test)
    if dataset.startswith(objects.PREFIX):
        return None if test else objects.read_object(dataset, pickled)
    if dataset.startswith(shards.HUB):
        return shards.read_hub(dataset, options, test)
    name = catalogue.catalogue_name(dataset)
    if name == "digits":
        return None if test else catalogue.digits()
    path = catalogue.fetch(name, options.mirror, test) if name else Path(dataset)
    if not path.exists():
        if path.name != dataset or path.suffix:
            hub = f" For the Hugging Face Hub, write {shards.HUB}datasets/{dataset}"
            raise UsageError(
                f"There is no data at {path}. Check the path given as --dataset."
                + hub * bool(re.fullmatch(r"\w[\w-]*/[\w-]+", dataset))
            )
        raise unknown("data set", dataset, catalogue.NAMES, ", or a path")
    path = path.absolute()
    if path.is_file() and path.suffix.lower() == ".npz":
        return unpacked([path], test, lambda: read_npz(path, test))
    if path.is_file() and is_sheet(path.name):
        return read_sheets(path, path.parent, path.name, options, test)
    if train := find_idx(path):
        idx = [*train, *((test and find_idx(path, "test")) or ())]
        return _benchmark(unpacked(idx, test, lambda: read_idx(name or path.name, path, test)))
    if batches := find_cifar(path):
        parts = batches.iterdir() if batches.is_dir() else [batches]
        return _benchmark(unpacked(parts, test, lambda: read_cifar(batches, test)))
    if path.is_dir() and (sheet := find_sheet(unwrapped(path), options)):
        return read_sheets(sheet, unwrapped(path), path.name, options, test)
    if files := shards.find_shards(path):
        return shards.read_local(path, files, options, test)
    if path.is_dir() and holds_images(path):
        return read_folders(path, options, test)
    raise UsageError(
        f"Cannot tell what data {path} holds. Give a folder of class folders, a CSV of file names "
        "and labels, a .npz, Parquet or Arrow files, or the standard files of CIFAR or MNIST. "
        "Unpack any other archive first."
    )


def _benchmark(source: Source | None) -> Source | None:
    return source and replace(source, benchmark=True)


def unpacked(files: Iterable[Path], test: bool, read: Callable[[], Source | None]) -> Source | None:
    """Return the array data set that `read` decodes from `files`, cached once for each machine.

    The pixels are kept as a `.npy`, followed by the other fields as JSON.
    """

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
