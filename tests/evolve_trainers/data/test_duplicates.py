"""No image is in two splits without a word."""

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from evolve.settings.data import DataSettings
from evolve_trainers import data
from evolve_trainers.data.duplicates import Examples, Selection
from evolve_trainers.data.images import Source
from specimens import (
    LABELS,
    PIXELS,
    class_folders,
    describe,
    load,
    picture,
    png,
    save,
    settings,
    sizes,
)


def as_folders(root, parts):
    for split, rows in parts.items():
        for place, row in enumerate(rows):
            save(root / split / str(LABELS[row]) / f"{place:02}.png", PIXELS[row])
    return root


def as_csv(root, parts):
    for split, rows in parts.items():
        lines = [
            f"{save(root / f'{split}{place}.png', PIXELS[row]).name},{LABELS[row]}\n"
            for place, row in enumerate(rows)
        ]
        (root / f"{split}.csv").write_text("".join(["file,label\n", *lines]))
    return root


def as_npz(root, parts):
    arrays = {f"x_{split}": PIXELS[rows] for split, rows in parts.items()}
    if "test" in parts:
        arrays["x_test"] = arrays["x_test"] / 255
    np.savez(root / "a.npz", **arrays, **{f"y_{s}": LABELS[rows] for s, rows in parts.items()})
    return root / "a.npz"


def as_parquet(root, parts):
    for split, rows in parts.items():
        table = pyarrow.table({"image": list(map(png, PIXELS[rows])), "label": LABELS[rows]})
        parquet.write_table(table, root / f"{split}.parquet")
    return root


LAYOUTS = pytest.mark.parametrize("write", [as_folders, as_csv, as_npz, as_parquet])
CLEAN = {"train": [0, 1, 2, 5, 6, 7, 10, 11, 12], "val": [3, 8, 13], "test": [4, 9, 14]}
LEAKY = CLEAN | {"val": [0, 3, 8, 13], "test": [4, 5, 6, 8, 9, 14]}


@LAYOUTS
def test_clean_splits_draw_no_warning(tmp_path, write, caplog):
    assert sizes(write(tmp_path, CLEAN)) == (9, 3, 3)
    assert not caplog.text


@LAYOUTS
def test_copies_across_given_splits_are_counted_and_can_be_dropped(tmp_path, write, caplog):
    path = write(tmp_path, LEAKY)
    assert sizes(path) == (9, 4, 6)
    assert "1 of 4 validation images is also in the training split" in caplog.text
    assert "2 of 6 test images are also in the training split" in caplog.text
    assert "1 of 6 test images is also in the validation split" in caplog.text
    caplog.clear()
    assert sizes(path, drop_duplicates=True) == (6, 3, 6)
    assert not caplog.text
    found = load(path, drop_duplicates=True)
    assert np.array_equal(found.images.pixels, PIXELS[[1, 2, 7, 10, 11, 12, 0, 3, 13]])


@LAYOUTS
@pytest.mark.parametrize("folds", [1, 3])
def test_copies_that_the_random_split_separates(tmp_path, write, folds, caplog):
    path = write(tmp_path, {"train": sorted([*range(15)] * 2)})
    describe(path, folds=folds)
    made = load(path, folds=folds).folds
    count = sum(np.isin(fold.valid // 2, fold.train // 2).sum() for fold in made)
    assert f"{count} of {6 if folds == 1 else 30} validation images are also" in caplog.text
    assert sizes(path, drop_duplicates=True) == (12, 3, 0)


@pytest.mark.parametrize("copy", ["link", "another format"])
def test_a_copy_is_named_with_its_original(tmp_path, copy, caplog):
    original = class_folders(tmp_path / "train") / "dog/07.png"
    other = save(tmp_path / "val/cat/1.png", 255 - PIXELS[0]).with_name("2.bmp")
    if copy == "link":
        other.symlink_to(original)
    else:
        picture(PIXELS[7]).save(other)
    describe(tmp_path, cache_gb=0)
    assert f"{other} is the same as {original}" in caplog.text


def test_copies_in_a_data_set_from_python(caplog):
    parts = {s: list(zip(PIXELS[rows], LABELS[rows], strict=True)) for s, rows in LEAKY.items()}
    name, pickled = data.adopt(parts, DataSettings())
    data.describe(settings(name), pickled)
    assert "1 of 4 validation images is also in the training split: item 9 of" in caplog.text
    assert "3 of 6 test images are also in the training or validation split" in caplog.text


@given(
    st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1), st.sets(st.integers(0, 9))
)
def test_dropping_leaves_one_copy_of_each_in_the_latest_split(listed, tested):
    identities, valid = map(np.array, zip(*listed, strict=True))
    source = Source("toy", np.empty(0), identities, (), valid)
    test = Selection(source, np.arange(len(tested)), Examples(np.array(list(tested), int), str))
    kept = Selection(source, np.arange(len(listed)), Examples(identities, str)).distinct(test).rows
    assert sorted(identities[kept]) == sorted(set(identities) - tested)
    assert set(identities[kept][valid[kept]]) == set(identities[valid]) - tested
