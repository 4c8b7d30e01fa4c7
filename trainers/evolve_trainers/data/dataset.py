"""Load an image data set: check it, bring its images to one size, and split it into folds."""

from __future__ import annotations

import hashlib
import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve.settings.data import DataSettings
from evolve_trainers.data.arrays import Rows, converted, rescale, visible, with_channels
from evolve_trainers.data.decoding import JoinedPixels, LazyPixels, shared
from evolve_trainers.data.duplicates import Examples, Selection
from evolve_trainers.data.folds import Fold, limited, shuffled
from evolve_trainers.data.images import Images, Source
from evolve_trainers.data.inputs import find_inputs
from evolve_trainers.data.labels import check_single_labels
from evolve_trainers.data.objects import PREFIX, read_test_summary
from evolve_trainers.data.pictures import Files, Form, StoredPictures
from evolve_trainers.data.similar import thumbnails
from evolve_trainers.data.sources import read_source
from evolve_trainers.data.splitting import Splitting, checked, split_examples
from evolve_trainers.data.summary import Summary, name_unreadable, summarize, unreadable
from evolve_trainers.data.tree import is_image_file, is_sheet
from evolve_trainers.data.unlabeled import (
    NO_LABEL,
    Log,
    existing_path,
    sampled_rows,
    source_without_labels,
    without_copies,
)

_log = logging.getLogger("evolve")


@dataclass(frozen=True)
class Dataset:
    """An image data set with its folds, ready to train on. Pixel arrays may still need resizing."""

    info: DataInfo
    images: Images
    """The images for training and for validation together."""
    folds: tuple[Fold, ...]
    crop: int
    """The padding for random crops that suits the images; 0 for none."""
    flip: bool


def describe(settings: Settings, pickled: bytes | None = None) -> DataInfo:
    """Read and check the data set that the settings name, downloading it if need be."""
    dataset, splitting = _load(settings, pickled)
    dataset = _with_unlabeled(dataset, splitting, settings, _log.warning)
    return checked(dataset.info, splitting, lambda: _open_test(settings, _log.warning)[0])


def load(settings: Settings, pickled: bytes | None = None) -> Dataset:
    """Read and split the data set, in the same way on every machine and for every seed.

    `pickled` is `Workload.dataset`: a data set from Python, for a machine that has not seen it.
    """
    return _load(settings, pickled)[0]


def load_with_unlabeled(settings: Settings, pickled: bytes | None = None) -> Dataset:
    """Load the data set as `load` does, followed by any images of the setting `unlabeled`."""
    return _with_unlabeled(*_load(settings, pickled), settings, _log.debug)


def _load(settings: Settings, pickled: bytes | None) -> tuple[Dataset, Splitting]:
    options = settings.data
    source = read_source(settings.dataset or "digits", options, pickled=pickled)
    assert source is not None  # only a test split may be missing
    if source.benchmark and options.duplicates == "similar":
        options = options.model_copy(update={"duplicates": "identical"})
    _check_classes(source)
    check_single_labels(source.classes, options, source.name)
    used, found = _select(source, limited(source, options.limit), options, "image", _log.warning)
    splitting = split_examples(used, _readable_test(settings, pickled), options, "images")
    rows, folds = splitting.used.rows, splitting.folds
    height, width = found.size_under(options)
    values = found.levels.values
    scale = found.levels.scale_for(values, source.name)
    form = Form(height, width, found.channels, values, scale, options.resize, options.reader)
    images = Images(_pixels(source, rows, found, form, options), source.labels[rows])
    mean, std = _statistics(images, folds[0].train)
    info = DataInfo(
        *(source.name, form.channels, height, width, source.classes),
        *(len(folds[0].train), len(folds[0].valid), mean, std),
        fingerprint=_fingerprint(found, images, folds),
        values=values,
        folds=len(folds),
        valid_counts=splitting.valid_counts(),
        resize=options.resize,
        reader=options.reader,
        scale=None if found.levels.typed or isinstance(source.images, np.ndarray) else scale,
    )
    side = min(height, width)
    crop = side // 8 if source.crop and side >= 16 else 0
    return Dataset(info, images, folds, crop, source.flip), splitting


def load_test(settings: Settings, info: DataInfo) -> Images | None:
    """Read the test split in the form and class order of `info`, if there is a labelled one."""
    test, found = _open_test(settings, _log.warning)
    if test is None or found is None or info.test_repeats_training:
        return None
    labels, where = test.labels_as_in(info), f"The test split of {test.source.name}"
    return Images(_pixels_as_in(info, test, found, settings.data, where), labels)


def _pixels_as_in(
    info: DataInfo, images: Selection, found: Summary, options: DataSettings, where: str
) -> NDArray[Any] | LazyPixels:
    """Bring other images to the form of the training images, which `info` describes."""
    if isinstance(images.source.images, np.ndarray):
        scale = found.levels.scale_for(info.values, where)
    else:
        scale = found.levels.file_scale(info, where)
    return _pixels(images.source, images.rows, found, Form.of(info, scale), options)


def _with_unlabeled(
    dataset: Dataset, splitting: Splitting, settings: Settings, log: Log
) -> Dataset:
    """Append the unlabelled images to a data set, less those that are unreadable or copies."""
    if settings.unlabeled is None:
        return dataset
    options, (read, found) = settings.data, _open_unlabeled(settings.unlabeled, settings.data, log)
    kept = without_copies(read, splitting, options, "images", log)
    digest = hashlib.sha256(found.digest.encode() + kept.rows.astype("<i8").tobytes()).hexdigest()
    info = replace(dataset.info, unlabeled_size=len(kept.rows), unlabeled_fingerprint=digest[:32])
    labelled = dataset.images.pixels
    assert not isinstance(labelled, JoinedPixels)
    both = JoinedPixels(labelled, _pixels_as_in(info, kept, found, options, kept.source.name), info)
    fits = both.nbytes <= options.cache_gb * 1e9
    pixels = converted(both.__getitem__, len(both), lambda: info) if fits else both
    labels = np.pad(dataset.images.labels, (0, len(kept.rows)), constant_values=NO_LABEL)
    return replace(dataset, info=info, images=Images(pixels, labels))


def _open_unlabeled(name: str, options: DataSettings, log: Log) -> tuple[Selection, Summary]:
    """Check a sample of the unlabelled images. Unreadable files are reported and left out."""
    path = existing_path(name)
    if not (
        path.is_dir() or is_sheet(name) or name.lower().endswith(".npz") or is_image_file(name)
    ):
        raise UsageError(
            f"Cannot tell what images {path} holds. Give --unlabeled a folder of images, a CSV of "
            "file names or a .npz. Unpack any other archive first."
        )
    images = find_inputs(path, options)[1]
    rows = sampled_rows(
        len(images.paths if isinstance(images, Files) else images), options, "images", log
    )
    images = Files([images.paths[r] for r in rows]) if isinstance(images, Files) else images[rows]
    source = source_without_labels(name, images, len(rows))
    lenient = options.model_copy(update={"skip_unreadable": True})
    read, found = _select(source, np.arange(len(rows)), lenient, "unlabelled image", log)
    if isinstance(images, np.ndarray):  # messages give the row in the file, and not in the sample
        named = replace(read.examples, name=lambda place: f"unlabelled image {rows[place]}")
        read = replace(read, examples=named)
    return read, found


def _readable_test(settings: Settings, pickled: bytes | None) -> Selection | None:
    """Return as much of the test split as can be read, in order to keep it out of training."""
    if (name := settings.dataset or "").startswith(PREFIX) and settings.data.reader > 1:
        if (source := read_test_summary(name, pickled)) is None:
            return None
        return _select(source, np.arange(len(source.labels)), settings.data, "", _log.debug)[0]
    lenient = settings.data.model_copy(update={"skip_unreadable": True})
    try:
        return _open_test(settings.model_copy(update={"data": lenient}), _log.debug)[0]
    except UsageError:  # `describe` reports it
        return None


def _open_test(settings: Settings, log: Log) -> tuple[Selection, Summary] | tuple[None, None]:
    source = read_source(settings.dataset or "digits", settings.data, test=True)
    if source is None:
        return None, None
    return _select(source, np.arange(len(source.labels)), settings.data, "test image", log)


def _examples(source: Source, rows: Rows, found: Summary, what: str) -> Examples:
    def name(row: int) -> str:
        if not isinstance(source.images, np.ndarray):
            return source.images.name(row)
        if source.valid is not None and source.valid[row]:
            return f"validation image {source.valid[:row].sum()}"
        return f"{what} {row}"

    looks = found.unpack_thumbnails if found.thumbnails else None
    if isinstance(source.images, np.ndarray):
        looks = partial(thumbnails, source.images)
    elif not source.summary:  # only the rows have been looked at
        examples = Examples.of(found.identities, lambda place: name(int(rows[place])))
        return replace(examples, thumbnails=looks)
    # A run may be resumed from a cache whose summary of its Python object has no identities.
    unlike = Examples(np.arange(len(source.labels), dtype=np.uint64), name)
    examples = Examples.of(found.identities, name) if found.identities else unlike
    return replace(examples, thumbnails=looks).take(rows)


def _check_classes(source: Source) -> None:
    if len(source.classes) < 2:
        raise UsageError(
            f"{source.name} has only the class {source.classes[0]!r}. "
            "A classifier needs two or more."
        )
    lonely = [source.classes[label] for label in np.flatnonzero(np.bincount(source.labels) == 1)]
    if lonely:
        _log.warning(
            "%s has only one image for %d of its classes, such as %s. Are those misspelled?",
            *(source.name, len(lonely), ", ".join(map(repr, lonely[:5]))),
        )
    source.check_validation_classes()


def _select(
    source: Source, rows: Rows, options: DataSettings, what: str, log: Log
) -> tuple[Selection, Summary]:
    """Check the images in `rows`, and return the readable ones with a summary of them."""
    if isinstance(images := source.images, np.ndarray):
        found = source.summary or Summary.of_array(images, source.name)
        return Selection(source, rows, _examples(source, rows, found, what)), found
    found = source.summary or summarize(cast(StoredPictures, images), rows, options.reader)
    if found.faults:
        faults = {images.name(rows[place]): reason for place, reason in found.faults}
        if not options.skip_unreadable or len(found.faults) == len(rows):
            raise unreadable(faults, ", or leave it out with --set data.skip_unreadable=true")
        log(f"{name_unreadable(faults)}\nWhat is listed is left out.")
        rows = np.delete(rows, [place for place, _ in found.faults])
    return Selection(source, rows, _examples(source, rows, found, what)), found


def _pixels(
    source: Source, rows: Rows, found: Summary, form: Form, options: DataSettings
) -> NDArray[Any] | LazyPixels:
    digest = found.digest + hashlib.sha256(rows.data).hexdigest()
    if isinstance(images := source.images, np.ndarray):
        images = images[
            :, *visible(found.height, found.width, form.height, form.width, form.resize)
        ]
        is_stored = images.dtype == form.dtype == np.uint8 and images.flags.c_contiguous
        if is_stored and (len(rows), form.channels) == (len(images), found.channels):
            return images

        def convert(some: slice) -> NDArray[Any]:
            pixels = rescale(images[rows[some]], form.scale, form.values)
            return with_channels(pixels, form.channels, source.name)

        return converted(convert, len(rows), lambda: form.key(digest, "array"))
    lazy = LazyPixels(images, rows, form)
    return lazy if lazy.nbytes > options.cache_gb * 1e9 else shared(lazy, digest)


def _statistics(images: Images, rows: Rows) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Measure each channel's mean and standard deviation, over a few million pixels of the rows."""
    _, height, width, channels = images.pixels.shape
    sample = np.sort(rows[shuffled(len(rows))[: max(2**22 // (height * width), 128)]])
    planes = images.pixels[sample].reshape(-1, channels).T
    return (
        tuple(float(plane.mean(dtype=np.float64)) for plane in planes),
        tuple(float(plane.std(dtype=np.float64)) or 1.0 for plane in planes),
    )


def _fingerprint(found: Summary, images: Images, folds: tuple[Fold, ...]) -> str:
    digest = hashlib.sha256(found.digest.encode())
    for numbers in (images.labels, *(fold.valid for fold in folds)):
        digest.update(numbers.astype("<i8").data)
    return digest.hexdigest()[:32]
