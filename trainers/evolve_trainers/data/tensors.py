"""A user's data set of (input, target) tensors of any shape, read once and held in memory."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import TensorDataset

from evolve.core import DataInfo
from evolve.core.tensors import users_fault
from evolve.errors import UsageError
from evolve.plugins import resolve
from evolve.settings import Settings
from evolve.settings.data import DataSettings
from evolve_trainers.data import nests
from evolve_trainers.data.cache import cached, read_cached
from evolve_trainers.data.duplicates import Examples, Selection
from evolve_trainers.data.folds import Fold, limited
from evolve_trainers.data.images import Source
from evolve_trainers.data.objects import PREFIX, indexable, seeded
from evolve_trainers.data.splitting import Splitting, split_examples
from evolve_trainers.data.summary import identity
from evolve_trainers.data.tree import split_called
from evolve_trainers.data.windows import folds_in_order, window_reach
from evolve_trainers.weights.examples import map_tensors, tensors_in

_log = logging.getLogger("evolve")

_SIDES = ("input", "target")
_WANTED = "a torch Dataset of (input, target) pairs, such as TensorDataset(inputs, targets)"

Splits = dict[str, Tensor]
"""Each split's inputs and targets, under names such as `train.input`.

Inputs or targets with several parts are packed, and their form is the text in `form.input` or
`form.target`.
"""


@dataclass(frozen=True)
class Pairs:
    info: DataInfo
    inputs: Tensor
    targets: Tensor
    folds: tuple[Fold, ...]


def adopt(dataset: Any, options: DataSettings) -> tuple[str, bytes]:
    """Check and cache a user's tensor data set. Return its name and its bytes for workers."""
    content = safetensors.torch.save(_read(dataset))
    name = f"{PREFIX}tensors:{hashlib.sha256(content).hexdigest()[:16]}"
    read_cached(cached(name, ".safetensors"), lambda path: path.write_bytes(content))
    return name, content


def describe(settings: Settings, content: bytes | None = None) -> DataInfo:
    """Read and check the data set that the settings name."""
    pairs, splitting = _load(settings, content)
    splitting.tell()
    return pairs.info


def load(settings: Settings, content: bytes | None = None) -> Pairs:
    """Read the examples for training and validation, and split them alike on every machine."""
    return _load(settings, content)[0]


def _load(settings: Settings, content: bytes | None) -> tuple[Pairs, Splitting]:
    splits, options = _splits(settings, content), settings.data
    name = "tensors" if str(settings.dataset).startswith(PREFIX) else str(settings.dataset)
    inputs, targets = (
        torch.cat([splits[key] for key in (f"train.{side}", f"valid.{side}") if key in splits])
        for side in _SIDES
    )
    apart = np.arange(len(inputs)) >= len(splits["train.input"])
    labels = np.zeros(len(inputs), np.int64)  # as one class, which leaves nothing to stratify by
    source = Source(name, labels, labels, ("",), apart if apart.any() else None)
    rows = limited(source, options.limit)
    if (~apart).sum() < 3 or len(rows) < 2 * options.folds:
        raise UsageError(f"The dataset has too few examples for {options.folds} fold(s). Add more.")
    used, test = Selection(source, rows, _examples(inputs, targets, "item").take(rows)), None
    if "test.input" in splits:
        tested = _examples(splits["test.input"], splits["test.target"], "test item")
        test = Selection(source, np.arange(len(tested.identities)), tested)
    splitting = split_examples(used, test, options, "examples")
    rows = splitting.used.rows
    chooses_split = splitting.used.source.valid is None or options.folds > 1
    if (
        chooses_split
        and options.duplicates == "similar"
        and (reach := window_reach(_numbers(inputs)))
    ):
        note = "The examples are overlapping windows, so consecutive ones validate together."
        splitting = replace(splitting, folds=folds_in_order(rows, reach, options), notes=(note,))
    folds = splitting.folds
    if len(rows) < len(inputs):
        inputs, targets = inputs[rows], targets[rows]
    digest = hashlib.sha256()
    for tensor in (inputs, targets, *(torch.from_numpy(fold.valid) for fold in folds)):
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    info = DataInfo(
        *(name, 0, 0, 0, (), len(folds[0].train), len(folds[0].valid)),
        fingerprint=digest.hexdigest()[:32],
        values="raw",
        test_size=0 if splitting.test_repeats_training else len(splits.get("test.input", ())),
        test_repeats_training=splitting.test_repeats_training,
        tensor_shape=tuple(inputs.shape[1:]),
        tensor_dtype=str(inputs.dtype).removeprefix("torch."),
        input_form=_form(splits, "input"),
        target_form=_form(splits, "target"),
    )
    return Pairs(info, inputs, targets, folds), splitting


def _form(splits: Splits, side: str) -> str:
    return _bytes(splits[f"form.{side}"]).decode() if f"form.{side}" in splits else ""


def _numbers(inputs: Tensor) -> NDArray[Any]:
    """View a tensor as an array in which equal values stay equal, since numpy lacks bfloat16."""
    return (inputs.view(torch.int16) if inputs.dtype == torch.bfloat16 else inputs).numpy()


def _examples(inputs: Tensor, targets: Tensor, what: str) -> Examples:
    """Identify each pair by the bytes of its input and its target."""
    sides = (
        side.flatten().view(torch.uint8).numpy().reshape(len(side), -1)
        for side in (inputs, targets)
    )
    joined = "".join(identity(x.tobytes() + y.tobytes()) for x, y in zip(*sides, strict=True))
    return Examples.of(joined, f"{what} {{}}".format)


def load_test(settings: Settings, info: DataInfo, content: bytes | None) -> Pairs | None:
    """Read the test split as one fold's validation rows, if there is one."""
    splits = _splits(settings, content)
    if "test.input" not in splits or info.test_repeats_training:
        return None
    everything = Fold(np.arange(0), np.arange(len(splits["test.input"])))
    return Pairs(info, splits["test.input"], splits["test.target"], (everything,))


def _splits(settings: Settings, content: bytes | None) -> Splits:
    def missing(path: Path) -> None:
        raise UsageError(
            "This run's data was given from Python and is not in this machine's cache. Give it "
            "again as dataset=... to evolve.search or evolve.retrain."
        )

    name = settings.dataset or ""
    if name.startswith(PREFIX):
        return safetensors.torch.load(content or read_cached(cached(name, ".safetensors"), missing))
    if name.count(":") != 1:
        raise UsageError(
            f"With build, dataset cannot be {name or 'left out'}. Give {_WANTED}, a mapping of "
            "train, val and test to such, or the module:attribute of either or of its function."
        )
    with users_fault(f"The dataset {name}"), seeded(0):  # a random split must come out the same
        found = resolve("dataset", name, {})
        return _read(found() if callable(found) else found)


def _read(dataset: Any) -> Splits:
    """Read every split of a data set, and check that they are alike."""
    batches: dict[str, list[Any]] = {}
    for called, part in (dataset if isinstance(dataset, Mapping) else {"train": dataset}).items():
        split = split_called(str(called))
        if split is None or split in batches:
            raise UsageError(f"The dataset has a split {called!r}. Give one train, val and test.")
        with users_fault(f"Reading the {called} split", part):
            batches[split] = _stacked(part, split)
    if "train" not in batches:
        raise UsageError(f"The dataset has the splits {list(dataset)}. Call one train.")
    splits: Splits = {}
    for place, side in enumerate(_SIDES):
        first = nests.first_of(batches["train"][place])
        for name, pair in batches.items():
            nests.check_alike(f"The {name} split's {side}s", nests.first_of(pair[place]), first)
        packed, form = nests.pack([pair[place] for pair in batches.values()])
        splits |= zip((f"{name}.{side}" for name in batches), packed, strict=True)
        if form:
            splits[f"form.{side}"] = torch.tensor(list(form.encode()), dtype=torch.uint8)
    return splits


def _stacked(part: Any, split: str) -> list[Any]:
    """Read a split as one batch of inputs and one of targets."""
    if hasattr(part, "batch_sampler"):
        raise UsageError(f"The {split} split is a DataLoader. Give the loader's .dataset.")
    if type(part) is TensorDataset and (whole := nests.as_pair(part.tensors)) and len(part):
        return [map_tensors(_copied, nests.as_tensors(side)) for side in whole]
    items = indexable(part)
    if not len(items):
        raise UsageError(f"The {split} split is empty. Give it examples, or leave it out.")
    pairs = [_item(items, split, row, seed=row) for row in range(len(items))]
    if _bytes(pairs[0][0]) != _bytes(_item(items, split, 0, seed=1)[0]):
        _log.warning("The %s split is transformed at random, and only one draw is used.", split)
    for row, pair in enumerate(pairs):
        for side, example, first in zip(_SIDES, pair, pairs[0], strict=True):
            nests.check_alike(f"The {side} of item {row} of the {split} split", example, first)
    return [nests.stack(side) for side in zip(*pairs, strict=True)]


def _item(items: Any, split: str, row: int, seed: int) -> list[Any]:
    with seeded(seed):
        pair = nests.as_pair(items[row])
    if pair is None:
        raise UsageError(f"Item {row} of the {split} split is not a pair. Give {_WANTED}.")
    try:
        return [nests.as_tensors(side) for side in pair]
    except (TypeError, ValueError, RuntimeError):
        kinds = " and ".join(type(side).__name__ for side in pair)
        raise UsageError(
            f"Item {row} of the {split} split has the types {kinds}. Make each a tensor, or a "
            "tuple or mapping of tensors."
        ) from None


def _copied(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _bytes(example: Any) -> bytes:
    parts = (part.flatten().contiguous().view(torch.uint8) for part in tensors_in(example))
    return b"".join(part.numpy().tobytes() for part in parts)
