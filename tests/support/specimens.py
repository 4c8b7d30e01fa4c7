"""A tiny clean data set, ways to save it, and the check that another copy reads the same."""

import io

import numpy as np
import pytest
from PIL import Image

from evolve.errors import UsageError
from evolve.settings import Settings
from evolve_trainers import data

CLASSES = ("cat", "dog", "émeu")
LABELS = np.repeat(np.arange(3), 5)
PIXELS = np.random.default_rng(0).integers(256, size=(15, 16, 16, 3), dtype=np.uint8)
GREY = PIXELS[..., :1]


def settings(dataset, **options):
    return Settings(dataset=str(dataset), data=options)


def load(dataset, **options):
    return data.load(settings(dataset, **options))


def describe(dataset, **options):
    return data.describe(settings(dataset, **options))


def sizes(dataset, **options):
    info = describe(dataset, **options)
    return info.train_size, info.valid_size, info.test_size


def load_test(dataset, **options):
    return data.load_test(settings(dataset, **options), load(dataset, **options).info)


def refusal(dataset, **options):
    with pytest.raises(UsageError) as caught:
        load(dataset, **options)
    return str(caught.value)


def picture(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def png(pixels):
    file = io.BytesIO()
    picture(pixels).save(file, "PNG")
    return file.getvalue()


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(png(pixels))
    return path


def class_folders(root, pixels=PIXELS, rows=range(15), classes=CLASSES, write=save):
    for row in rows:
        (folder := root / classes[LABELS[row]]).mkdir(parents=True, exist_ok=True)
        write(folder / f"{row:02}.png", pixels[row])
    return root


def assert_clean(dataset, pixels=PIXELS, classes=CLASSES, within=0):
    """It has the clean data's pixels, labels and classes, and one of each class validates."""
    found = dataset.images.pixels[np.arange(15)]
    assert (found.shape, found.dtype) == (pixels.shape, np.uint8)
    assert np.abs(found.astype(int) - pixels).max() <= within
    assert dataset.images.labels.tolist() == LABELS.tolist()
    assert dataset.info.classes == tuple(classes)
    assert (dataset.info.height, dataset.info.width, dataset.info.channels) == pixels.shape[1:]
    assert [fold.valid.tolist() for fold in dataset.folds] == [[1, 6, 14]]  # fixed for ever


def assert_rows(images, rows):
    assert np.array_equal(images.pixels, PIXELS[rows])
    assert images.labels.tolist() == LABELS[rows].tolist()
