"""Find unlabelled images, and prepare them for prediction as the model's training data was."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data.arrays import (
    Rows,
    measure,
    rescale,
    resized_batch,
    visible,
    with_channels,
)
from evolve_trainers.data.npz import read_npz_inputs
from evolve_trainers.data.pictures import Files, Form, explain, in_batches
from evolve_trainers.data.sheets import Sheet
from evolve_trainers.data.summary import unreadable
from evolve_trainers.data.tree import images_under, is_sheet, split_in

Batch = tuple[list[str], NDArray[Any]]
_ARRAY_BATCH = 64


def read_inputs(path: Path, info: DataInfo) -> Iterator[Batch]:
    """Yield batches of names and pixels, with `info`'s size and its channels last.

    Images that cannot be read are named together in a UsageError, after all the others.
    """
    names, images = find_inputs(path, DataSettings())
    if isinstance(images, Files):
        return _from_files(names, images.paths, info)
    return _from_array(images, info, str(path))


def find_inputs(path: Path, options: DataSettings) -> tuple[list[str], Files | NDArray[Any]]:
    """Return the names and files of the images at `path`, or no names and an array of them.

    `path` is an image, a folder tree of them, a CSV of file names or a `.npz`.
    """
    if path.is_dir():
        paths = list(images_under(path))
        if not paths:
            raise UsageError(f"There are no images in {path}. Check the path.")
        start = len(os.path.join(path, ""))
        return [one[start:] for one in paths], Files(paths)
    if not path.exists():
        raise UsageError(f"There is no file or folder at {path}. Check the path.")
    if path.suffix.lower() == ".npz":
        return [], read_npz_inputs(path)
    if is_sheet(path.name):
        sheet = Sheet.open(path, split_in(path.name), options)
        names = sheet.table.column(sheet.column)
        return names, Files([sheet.path(row) for row in range(len(names))])
    return [path.name], Files([str(path)])


def _from_files(names: Sequence[str], paths: Sequence[str], info: DataInfo) -> Iterator[Batch]:
    files, form = Files(paths), Form.of(info, 1)

    def prepare(row: int) -> NDArray[Any] | str:
        try:
            pixels = form.decode(files.read(row))
            scale = measure(pixels, "it").file_scale(info, "it")
            return replace(form, scale=scale).fit(pixels)
        except Exception as error:  # decoders raise nearly anything on a damaged file
            return explain(error)

    def prepare_all(rows: Rows) -> dict[int, NDArray[Any] | str]:
        return {row: prepare(row) for row in rows.tolist()}

    faults: dict[str, str] = {}
    for batch in in_batches(prepare_all, files, np.arange(len(paths))):
        faults |= {paths[row]: one for row, one in batch.items() if isinstance(one, str)}
        if good := {row: one for row, one in batch.items() if not isinstance(one, str)}:
            yield [names[row] for row in good], np.stack(list(good.values()))
    if faults:
        raise unreadable(faults)


def _from_array(images: NDArray[Any], info: DataInfo, where: str) -> Iterator[Batch]:
    """Yield an array's images, named by their row numbers."""
    scale = measure(images, where).scale_for(info.values, where)
    images = images[
        :, *visible(images.shape[1], images.shape[2], info.height, info.width, info.resize)
    ]
    for start in range(0, len(images), _ARRAY_BATCH):
        pixels = rescale(images[start : start + _ARRAY_BATCH], scale, info.values)
        pixels = resized_batch(with_channels(pixels, info.channels, where), info)
        yield [str(start + place) for place in range(len(pixels))], pixels
