"""Data sets given from Python: any torch `Dataset`, or whatever else yields images and labels.

The settings can hold only a name, so a data set is named by a hash of its content. The machine's
cache keeps what was read under that name, and a machine that lacks it gets the object, pickled.
"""

from __future__ import annotations

import hashlib
import json
import logging
import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from evolve.errors import UsageError
from evolve.files import pickling
from evolve.settings.data import DataSettings
from evolve_trainers.data import columns
from evolve_trainers.data.cache import cached, read_cached
from evolve_trainers.data.images import Source
from evolve_trainers.data.labels import as_labels
from evolve_trainers.data.pictures import Content, as_content, explain, in_batches
from evolve_trainers.data.summary import PictureSummary, Summary, summarize_picture, unreadable
from evolve_trainers.data.tree import split_called

PREFIX = "python:"
_log = logging.getLogger("evolve")
_PROBED_ROWS = 8

T = TypeVar("T")


@dataclass(frozen=True)
class _Bundle:
    """A user's training and validation data sets, with how to read them, to pickle for workers."""

    title: str
    parts: tuple[Any, ...]
    names: list[Any] | None
    options: DataSettings
    test: Any = None
    """The test split's labels and image summary, used to keep its copies out of training."""

    def item(self, row: int, seed: int = 0) -> tuple[Content, Any]:
        first = len(self.parts[0])
        with seeded(int(row) + seed):
            item = self.parts[0][int(row)] if row < first else self.parts[1][int(row) - first]
        if isinstance(item, Mapping):
            keys = columns.image_and_label(list(item), self.options, "the item")
            image, label = (item[key] for key in keys)
        elif isinstance(item, tuple | list) and len(item) > 1:
            image, label = item[:2]
        else:
            raise UsageError(f"it is a {type(item).__name__}, and not an (image, label) pair")
        return as_content(image, Path(), self.options.reader), label.tolist() if hasattr(
            label, "tolist"
        ) else label


@dataclass(frozen=True)
class Items:
    """Reads images one at a time from a pickled data set that was given from Python."""

    title: str
    pickled: bytes | None
    thread_safe: ClassVar[bool] = False

    @cached_property
    def bundle(self) -> _Bundle:
        if self.pickled is None:
            raise UsageError(
                f"This run's data, a {self.title}, was given from Python and is not in this "
                "machine's cache. Give it again: evolve.search(dataset=..., out=..., resume=True)."
            )
        bundle: _Bundle = pickle.loads(self.pickled)
        return bundle

    def __getstate__(self) -> dict[str, Any]:
        return {"title": self.title, "pickled": self.pickled}

    def name(self, row: int) -> str:
        return f"item {row} of the {self.title}"

    def read(self, row: int) -> Content:
        return self.bundle.item(row)[0]


def adopt(dataset: Any, options: DataSettings) -> tuple[str, bytes]:
    """Check and cache a user's image data set. Return its name and its pickle for workers."""
    parts = _parts(dataset)
    title, names = type(parts[0]).__name__, _class_names(parts[0], options)
    bundle = _Bundle(title, tuple(map(indexable, parts)), names, options)
    if not all(map(len, bundle.parts)):
        raise UsageError(f"The {title} given as dataset is empty. Give one with images.")
    bundle, pickled = _pickle(replace(bundle, test=_test_facts(dataset, bundle)))
    facts = _facts(bundle)
    name = f"{PREFIX}{title}:{hashlib.sha256(facts.encode()).hexdigest()[:16]}"
    read_cached(cached(name, ".json"), lambda path: path.write_text(facts))
    return name, pickled


def _test_facts(dataset: Any, bundle: _Bundle) -> Any:
    splits = dataset.items() if isinstance(dataset, Mapping) else ()
    for part in (part for name, part in splits if split_called(str(name)) == "test"):
        _log.warning("evolve does not score on the test split of a data set from Python.")
        with suppress(Exception):  # no fault of a split that is not scored may stop the search
            return json.loads(_facts(replace(bundle, parts=(indexable(part),))))
    return None


def read_object(name: str, pickled: bytes | None) -> Source:
    """Open a Python data set by the name that `adopt` gave it, from the cache or its pickle."""
    return _source(Items(name.split(":")[1], pickled), _cached_facts(name, pickled))


def read_test_summary(name: str, pickled: bytes | None) -> Source | None:
    """Return the labels and image summary of a Python data set's test split, without pixels."""
    facts = _cached_facts(name, pickled).get("test")
    return _source(Items("test split", None), facts) if facts else None


def _cached_facts(name: str, pickled: bytes | None) -> Any:
    items = Items(name.split(":")[1], pickled)
    path = cached(name, ".json")
    return json.loads(read_cached(path, lambda to: to.write_text(_facts(items.bundle))))


def _source(items: Items, facts: Any) -> Source:
    labels = np.array(facts["labels"], np.int64)
    valid = np.arange(len(labels)) >= facts["train"]
    return Source(
        *(items.title, items, labels, tuple(facts["classes"]), valid if valid.any() else None),
        summary=Summary.from_json(facts["survey"]),
    )


def _facts(bundle: _Bundle) -> str:
    """Read every item, and return its labels and the summary of its images as JSON."""

    def look(row: int) -> tuple[PictureSummary, Any]:
        content, label = bundle.item(row)
        return summarize_picture(content, bundle.options.reader), label

    summaries, labels = zip(*_each(bundle, look), strict=True)
    (numbers,), classes = as_labels([labels], bundle.names, f"the {bundle.title}")
    facts = {"labels": numbers.tolist(), "classes": classes, "train": len(bundle.parts[0])}
    return json.dumps(facts | {"survey": asdict(Summary.of(summaries)), "test": bundle.test})


def _each(bundle: _Bundle, work: Callable[[int], T]) -> list[T]:
    """Return the result of `work` on every row, or name all the rows on which it fails."""
    items, results, faults = Items(bundle.title, None), [], {}
    for rows in in_batches(list, items, np.arange(sum(map(len, bundle.parts))), "Checking"):
        for row in rows:
            try:
                results.append(work(row))
            except Exception as error:  # the user's own code
                faults[items.name(row)] = explain(error)
    if faults:
        raise unreadable(faults)
    return results


def _parts(dataset: Any) -> list[Any]:
    """Return the training data, and then the validation data if a mapping of splits has any."""
    if isinstance(dataset, Mapping):
        splits = {split_called(str(name)): part for name, part in dataset.items()}
        if "train" not in splits:
            raise UsageError(
                f"The dataset has the splits {', '.join(map(str, dataset))}. Call one train."
            )
        parts = [splits[split] for split in ("train", "valid") if split in splits]
    else:
        parts = [dataset]
    for part in parts:
        is_loader = hasattr(part, "batch_sampler")
        if is_loader or not (hasattr(part, "__getitem__") or hasattr(part, "__iter__")):
            raise UsageError(
                f"dataset cannot be of type {type(part).__name__}. Give a name, a path, or a torch "
                "Dataset of (image, label) pairs"
                + ", such as the loader's .dataset" * is_loader
                + "."
            )
    return parts


def indexable(part: Any) -> Any:
    from torch.utils.data import IterableDataset

    has_rows = hasattr(part, "__len__") and hasattr(part, "__getitem__")
    if has_rows and not isinstance(part, IterableDataset):
        return part
    with seeded(0):
        return list(iter(part))


def _class_names(dataset: Any, options: DataSettings) -> list[Any] | None:
    """Find the class names where torchvision or Hugging Face keeps them, even in a `Subset`."""
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        label = columns.image_and_label(list(features), options, "the dataset")[1]
        return getattr(features[label], "names", None)
    if isinstance(names := getattr(dataset, "classes", None), list | tuple):
        return list(names)
    return _class_names(dataset.dataset, options) if hasattr(dataset, "indices") else None


def _varies(bundle: _Bundle, seed: int) -> bool:
    """Tell whether the first images change when read with another `seed`, as if augmented."""
    rows = range(min(len(bundle.parts[0]), _PROBED_ROWS))
    return any(not np.array_equal(bundle.item(r)[0], bundle.item(r, seed)[0]) for r in rows)


def _pickle(bundle: _Bundle) -> tuple[_Bundle, bytes]:
    """Pickle the bundle, or its items if another process could not read the same from it."""
    with suppress(Exception):  # it holds an open file, say, or has an item that fails
        if _varies(bundle, seed=1):
            _log.warning(
                "The %s transforms its images at random, and one draw of each is used for "
                "training and validation. Leave augmentation to the train settings.",
                bundle.title,
            )
        if not _varies(bundle, seed=0):
            return bundle, pickling.dumps(bundle)
    items, cut = _each(bundle, bundle.item), len(bundle.parts[0])
    bundle = replace(bundle, parts=(items[:cut], items[cut:]))
    return bundle, pickling.dumps(bundle)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, and then restore the caller's states."""
    from torch import default_generator

    states = random.getstate(), np.random.get_state(), default_generator.get_state()
    random.seed(seed)
    np.random.seed(seed)
    default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        default_generator.set_state(states[2])
