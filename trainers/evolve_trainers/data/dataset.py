"""A data set, split for a search."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve_trainers.data.images import Images, Source
from evolve_trainers.data.sources import read_source

_STATISTICS_SAMPLE = 5000


@dataclass(frozen=True)
class Fold:
    """Rows of a data set's images."""

    train: NDArray[np.int64]
    valid: NDArray[np.int64]


@dataclass(frozen=True)
class Dataset:
    """`info` gives the size that networks see. The images still have the size of their files."""

    info: DataInfo
    images: Images
    """Those for training and those for validation."""
    folds: tuple[Fold, ...]
    crop: int
    """The padding for random crops that suits the images; 0 for none."""
    flip: bool


def describe(settings: Settings) -> DataInfo:
    """Read and check the data set that the settings name, downloading it if need be."""
    return load(settings).info


def load(settings: Settings) -> Dataset:
    """The same splits on every machine, whatever the run's seed."""
    options = settings.data
    source = read_source(settings.dataset or "digits", options.mirror)
    train, valid = source.train, source.valid
    if options.limit is not None and options.limit < len(train):
        train = train.take(np.sort(_stratified_order(train.labels)[: options.limit]))
    if valid is None:
        train, valid = _cut(train, options.valid_share)
    if len(train) < 2 or len(valid) < 1:
        raise UsageError(
            f"{source.name} gives {len(train)} images for training and {len(valid)} for "
            "validation. Bring more images, with several of each class."
        )
    _, height, width, channels = train.pixels.shape
    if options.image_size is not None:
        height = width = options.image_size
    sample = train.pixels[:: -(-len(train) // _STATISTICS_SAMPLE)].reshape(-1, channels)
    info = DataInfo(
        *(source.name, channels, height, width, source.classes, len(train), len(valid)),
        mean=tuple(float(channel.mean(dtype=np.float64)) for channel in sample.T),
        std=tuple(float(channel.std(dtype=np.float64)) or 1.0 for channel in sample.T),
        fingerprint=_fingerprint(source),
    )
    side = min(height, width)
    crop = side // 8 if source.crop and side >= 16 else 0
    images = Images(
        np.concatenate([train.pixels, valid.pixels]), np.concatenate([train.labels, valid.labels])
    )
    fold = Fold(np.arange(len(train)), np.arange(len(train), len(images)))
    return Dataset(info, images, (fold,), crop, source.flip)


def _stratified_order(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """A fixed shuffle of the rows, every prefix of which has the classes in proportion."""
    # The legacy generator, because numpy promises that its stream will never change.
    shuffled = np.random.RandomState(0).permutation(len(labels))
    place = np.empty(len(labels))
    for label in np.unique(labels):
        rows = shuffled[labels[shuffled] == label]
        place[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
    return np.argsort(place, kind="stable")


def _cut(images: Images, valid_share: float) -> tuple[Images, Images]:
    """Cut off a share of each class, but never a class's last image."""
    order = _stratified_order(images.labels)
    held_out = np.zeros(len(images), dtype=bool)
    for label in np.unique(images.labels):
        rows = order[images.labels[order] == label]
        held_out[rows[: min(max(round(valid_share * len(rows)), 1), len(rows) - 1)]] = True
    return images.take(np.flatnonzero(~held_out)), images.take(np.flatnonzero(held_out))


def _fingerprint(source: Source) -> str:
    digest = hashlib.sha256()
    for images in (source.train, source.valid):
        if images is not None:
            digest.update(repr(images.pixels.shape).encode())
            digest.update(np.ascontiguousarray(images.pixels).data)
            digest.update(images.labels.astype("<i8").data)
    return digest.hexdigest()[:32]
