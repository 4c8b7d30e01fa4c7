"""Reading a folder of class folders, with or without train, val and test above them."""

from __future__ import annotations

import logging
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import numpy as np

from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data.images import Source
from evolve_trainers.data.kaggle import read_listed
from evolve_trainers.data.labels import as_labels
from evolve_trainers.data.lists import has_lists, listed_splits
from evolve_trainers.data.pictures import Files
from evolve_trainers.data.tree import (
    Split,
    filled,
    is_image,
    is_image_file,
    listing,
    may_be_image,
    split_called,
    split_in,
    unwrapped,
    walk,
    words,
)

_log = logging.getLogger("evolve")
_Steps = tuple[str, ...]
_NO_CLASS = ("images", "imgs", "data", "dataset")
_LAYOUT = (
    "Put each class's images in a folder of its own, as in cat/1.jpg or train/cat/1.jpg, or give "
    "a CSV of file names and labels."
)


def read_folders(root: Path, options: DataSettings, test: bool) -> Source | None:
    """Read images from class folders: the test split if `test`, or else the other splits."""
    splits = _find_splits(unwrapped(root))
    wanted: tuple[Split, ...] = ("test",) if test else ("train", "valid")
    paths, names, valid = [], [], []
    for path, name, split in _images(root, splits, wanted, options):
        if split in wanted:
            paths.append(path)
            names.append(name)
            valid.append(split == "valid")
    if not test and splits["train"] != unwrapped(root):
        for folder in (one for one in filled(unwrapped(root)) if one not in splits.values()):
            _log.warning("Leaving out %s, which is not called train, val or test.", folder)
    if not paths:
        return None
    (labels,), class_names = as_labels([names], None, str(root))
    order = np.lexsort((labels, np.array(valid)))  # by class, however the classes are spelled
    files = Files([paths[row] for row in order])
    return Source(
        root.name, files, labels[order], class_names, np.array(valid)[order] if any(valid) else None
    )


def _images(
    root: Path, splits: dict[Split, Path], wanted: tuple[Split, ...], options: DataSettings
) -> Iterator[tuple[str, str, str]]:
    """Yield each image's file, class and split, from the folders that may hold wanted ones."""
    if splits == {"train": unwrapped(root)} and options.class_level is None:
        if "train" in wanted or has_lists(root):
            paths, names = _read_split(root, splits, "train", options)
            listed = listed_splits(root, paths, options)
            yield from (row for row in zip(paths, names, listed, strict=True) if row[2] != "skip")
        return
    for split in (split for split in wanted if split in splits):
        yield from zip(*_read_split(root, splits, split, options), repeat(split))


def _read_split(
    root: Path, splits: dict[Split, Path], split: Split, options: DataSettings
) -> tuple[list[str], list[str]]:
    """List a split's files, and the class of each."""
    top = unwrapped(splits[split])
    classes = filled(top)
    if not classes and split != "train" and (listed := read_listed(splits[split], split, options)):
        return listed
    if not classes and split_in(top.name) is None and top not in (root, splits[split]):
        classes = [top] if split != "test" or _is_class(top, splits["train"]) else []
    if not classes and split != "test":
        raise UsageError(f"{splits[split]} has no class folders. {_LAYOUT}")
    if classes and top not in classes and (loose := sum(map(is_image, listing(top)[1]))):
        _log.warning("Leaving out the images in %s that are in no class folder: %d", top, loose)
    is_wanted = is_image if options.reader == 1 else is_image_file
    paths = [path for folder in classes for path in walk(folder, is_wanted)]
    if classes and top not in classes:
        _warn_of_other_formats([one for one in listing(top)[0] if one not in classes])
    folders = list(map(os.path.dirname, paths))
    steps = {one: Path(one).relative_to(classes[0].parent).parts for one in dict.fromkeys(folders)}
    _check_no_splits_inside(top, list(steps.values()))
    if options.class_level is None and split == "train":
        _check_level(top, list(steps.values()))
    level = options.class_level or 1
    for folder in (folder for folder, some in steps.items() if len(some) < level):
        raise UsageError(
            f"data.class_level is {level}, but {folder} holds images at level "
            f"{len(steps[folder])}. Lower the setting, or move those images."
        )
    return paths, [steps[folder][level - 1] for folder in folders]


def _warn_of_other_formats(folders: list[Path]) -> None:
    """Name the folders that may be classes, although none of their files is a known image."""
    for folder in folders:
        if other := next(walk(folder, may_be_image), None):
            _log.warning(
                "Leaving out %s, whose files are in no image format that can be read, such as %s.",
                *(folder, os.path.basename(other)),
            )


def _check_level(top: Path, folders: list[_Steps]) -> None:
    """Refuse to take the outer folders for classes where inner ones may be."""
    outer = list(dict.fromkeys(steps[0] for steps in folders))
    for depth in range(1, max(map(len, folders), default=0)):
        pairs = {(steps[0], steps[depth]) for steps in folders if len(steps) > depth}
        counts = Counter(inner for _, inner in pairs)
        shared = sorted(name for name, count in counts.items() if count > max(len(outer) / 2, 1))
        if len(shared) > 1:
            raise UsageError(
                f"The classes in {top} may be the outer folders ({_some(outer)}) or the inner ones "
                f"({_some(shared)}). If the outer ones are versions of one data set, give one, as "
                f"in --dataset {shlex.quote(str(top / outer[0]))}. Otherwise --set "
                f"data.class_level=1 takes the outer, and data.class_level={depth + 1} the inner."
            )
        siblings = set(outer)
        holders = Counter(
            name for name, inner in pairs if name != inner in siblings or name.lower() in _NO_CLASS
        )
        for name in sorted(name for name, count in holders.items() if count > 1):
            raise UsageError(
                f"{top / name} may be a class or a folder of classes. Give it as --dataset or move "
                "it away; or if it is a class, --set data.class_level=1."
            )


def _some(names: list[str]) -> str:
    return ", ".join(names[:4] + ["..."] * (len(names) > 4))


def _is_class(folder: Path, train: Path) -> bool:
    """Tell whether a lone test folder is a training class, rather than unlabelled images."""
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
        if _is_held_out(folder.name):
            raise UsageError(
                f"{folder} may be a class or a split. If it is a split, move the class folders "
                "beside it into a folder called train. If it is a class, rename it."
            )
    return {"train": root}


def _is_held_out(name: str) -> bool:
    """Tell whether a folder's name means a held-out split, like `test_set` but not `test_tube`."""
    rest = [word.lower() for word in words(name) if not split_called(word)]
    return split_in(name) in ("valid", "test") and set(rest) <= {"set", "split", *_NO_CLASS}


def _check_no_splits_inside(top: Path, folders: list[_Steps]) -> None:
    for steps in folders:
        for depth in (depth for depth in range(1, len(steps)) if _is_held_out(steps[depth])):
            raise UsageError(
                f"{top.joinpath(*steps[: depth + 1])} looks like a split inside the class "
                f"{steps[0]!r}. {_LAYOUT}"
            )
