"""Reading a folder of class folders, with or without train, val and test above them."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from evolve.errors import UsageError
from evolve_trainers.data.images import Source, Split
from evolve_trainers.data.labels import as_labels
from evolve_trainers.data.pictures import Files
from evolve_trainers.data.tree import (
    IMAGE_SUFFIXES,
    filled,
    holds_images,
    is_image,
    listing,
    split_called,
    split_in,
    unwrapped,
    walk,
)

_log = logging.getLogger("evolve")
_LAYOUT = (
    "Put each class's images in a folder of its own, as in cat/1.jpg or train/cat/1.jpg, or give "
    "a CSV of file names and labels."
)


def read_folders(root: Path, test: bool) -> Source | None:
    """Images may lie at any depth in their class's folder."""
    splits = _find_splits(unwrapped(root))
    wanted: tuple[Split, ...] = ("test",) if test else ("train", "valid")
    paths, names, valid = [], [], []
    for split in (split for split in wanted if split in splits):
        top = unwrapped(splits[split])
        classes = filled(top)
        if not classes and split_in(top.name) is None and top not in (root, splits[split]):
            classes = [top] if not test or _is_class(top, splits["train"]) else []
        if not classes and not test:
            raise UsageError(f"{splits[split]} has no class folders. {_LAYOUT}")
        if classes and top not in classes and (loose := sum(map(is_image, listing(top)[1]))):
            _log.warning("Leaving out the images in %s that are in no class folder: %d", top, loose)
        for folder in classes:
            _check_no_splits_inside(folder)
            found = list(walk(folder, IMAGE_SUFFIXES))
            paths += found
            names += [folder.name] * len(found)
            valid += [split == "valid"] * len(found)
    if not paths:
        return None
    (labels,), class_names = as_labels([names], None, str(root))
    order = np.lexsort((labels, np.array(valid)))  # by class, however the classes are spelled
    files = Files([paths[row] for row in order])
    return Source(
        root.name, files, labels[order], class_names, np.array(valid)[order] if any(valid) else None
    )


def _is_class(folder: Path, train: Path) -> bool:
    """Unlabelled test images often lie in one folder, which is no class of the training data."""
    return (unwrapped(train) / folder.name).is_dir()


def _find_splits(root: Path) -> dict[Split, Path]:
    folders = filled(root)
    named = [(split, folder) for folder in folders if (split := split_in(folder.name))]
    trains = [folder for split, folder in named if split == "train"]
    # Beside "tractor" and "truck", a folder called "train" that holds only images is a class.
    has_splits = any(len(filled(unwrapped(folder))) > 1 for folder in trains)
    if trains and (has_splits or len(named) == len(folders)):
        splits: dict[Split, Path] = {}
        for split, folder in named:
            if splits.setdefault(split, folder) != folder:
                raise UsageError(
                    f"Both {splits[split]} and {folder} look like the {split} split. "
                    "Move one away, or rename it."
                )
        return splits
    for folder in folders:
        if split_called(folder.name) in ("valid", "test"):
            raise UsageError(
                f"{folder} may be a class or a split. If it is a split, move the class folders "
                "beside it into a folder called train. If it is a class, rename it."
            )
    return {"train": root}


def _check_no_splits_inside(folder: Path) -> None:
    for inner in listing(folder)[0]:
        if split_called(inner.name) in ("valid", "test") and holds_images(inner):
            raise UsageError(
                f"{inner} looks like a split inside the class {folder.name!r}. {_LAYOUT}"
            )
