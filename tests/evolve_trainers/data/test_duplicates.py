"""No example is scored after it, or a copy of it, was trained on."""

import io

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pyarrow import parquet
from sklearn.datasets import load_sample_images

from evolve.settings.data import DataSettings
from evolve_trainers import data
from evolve_trainers.data.duplicates import Examples, Selection
from evolve_trainers.data.folds import make_folds
from evolve_trainers.data.images import Source
from evolve_trainers.data.windows import window_reach
from specimens import (
    LABELS,
    PIXELS,
    assert_rows,
    class_folders,
    describe,
    load,
    picture,
    png,
    refusal,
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
def test_training_and_validation_lose_their_copies_of_later_splits(tmp_path, write, caplog):
    path = write(tmp_path, LEAKY)
    assert sizes(path) == (6, 3, 6)
    assert "Leaving out 3 of 13 images, which are copies of test images" in caplog.text
    assert "Leaving out 1 of 13 images, which are copies of validation images" in caplog.text
    assert_rows(load(path).images, [1, 2, 7, 10, 11, 12, 0, 3, 13])
    assert sizes(path, duplicates="ignore") == (9, 4, 6)
    assert sizes(path, duplicates="ignore", drop_duplicates=True) == (6, 3, 6)


@LAYOUTS
@pytest.mark.parametrize("options", [{}, {"folds": 5}, {"min_valid": 30}])
def test_identical_images_stay_on_one_side_of_evolves_split(tmp_path, write, options):
    path = write(tmp_path, {"train": sorted([*range(15)] * 2)})
    for fold in load(path, **options).folds:
        assert len(fold.valid) == 6
        assert not set(fold.valid // 2) & set(fold.train // 2)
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
    assert f"{original} is a copy of {other}" in caplog.text


@pytest.mark.parametrize("machine", ["this", "another"])
def test_a_data_set_from_python_loses_its_copies_of_later_splits(tmp_path, monkeypatch, machine):
    parts = {s: list(zip(PIXELS[rows], LABELS[rows], strict=True)) for s, rows in LEAKY.items()}
    name, pickled = data.adopt(parts, DataSettings())
    if machine == "another":
        monkeypatch.setenv("EVOLVE_CACHE", str(tmp_path))
    assert_rows(data.load(settings(name), pickled).images, [1, 2, 7, 10, 11, 12, 0, 3, 13])


def test_a_shard_that_names_no_split_is_named_when_it_is_left_out(tmp_path, caplog):
    assert sizes(as_parquet(tmp_path, CLEAN | {"extra": [0]})) == (9, 3, 3)
    assert "Leaving out extra.parquet" in caplog.text


def test_a_split_that_repeats_all_of_another_is_not_used(tmp_path, caplog):
    for split in ("train", "val", "test"):
        class_folders(tmp_path / split)
    info, (fold,) = describe(tmp_path), load(tmp_path).folds
    assert (info.train_size, info.valid_size, info.test_size) == (24, 6, 0)
    assert not set(fold.valid % 15) & set(fold.train % 15)
    assert data.load_test(settings(tmp_path), info) is None
    assert "Not using the test split" in caplog.text


def test_classes_of_one_repeated_image_are_refused(tmp_path):
    assert "data.duplicates" in refusal(class_folders(tmp_path, PIXELS[LABELS]))


def test_a_fold_column_trains_without_copies_of_its_validation_images(tmp_path):
    files = [save(tmp_path / f"{row}.png", PIXELS[row or 1]).name for row in range(15)]
    lines = [f"{file},{LABELS[row]},{row % 2}\n" for row, file in enumerate(files)]
    (tmp_path / "a.csv").write_text("".join(["file,label,fold\n", *lines]))
    first, second = load(tmp_path, folds=2).folds
    assert (first.train.tolist(), second.train.tolist()) == ([*range(3, 15, 2)], [*range(2, 15, 2)])


@pytest.fixture(scope="module")
def photos():
    """24 different parts of a real photo, of 48 × 48 pixels."""
    photo = load_sample_images().images[0]
    corners = [(top, left) for top in range(130, 380, 96) for left in range(0, 384, 48)]
    return [picture(photo[top : top + 48, left : left + 48]) for top, left in corners]


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


EDITS = {
    "recompressed": recompressed,
    "enlarged": lambda image: image.resize((150, 150)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "darker": lambda image: image.point(lambda value: 0.7 * value),
    "grey": ImageOps.grayscale,
    "shifted": lambda image: image.rotate(0, translate=(3, 0)),
    "zoomed": lambda image: image.resize((48, 48), box=(3, 3, 45, 45)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_training_loses_exactly_the_edited_copies_of_validation_images(tmp_path, photos, edit):
    for row, photo in enumerate(photos):
        for split in ("train", "val")[: 1 + (row < 6)]:
            image = photo if split == "val" else EDITS[edit](photo)
            save(tmp_path / split / "ab"[row % 2] / f"{split}{row}.png", np.atleast_3d(image))
    assert sizes(tmp_path) == (18, 6, 0)
    assert sizes(tmp_path, duplicates="identical") == (24, 6, 0)


@pytest.mark.parametrize("clips", [2, 5])
@pytest.mark.parametrize(
    ("name", "noise"),
    [
        ("{clip}{frame}", 4),
        ("clip{kind}{clip}/{frame}", 255),
        ("{clip}_frame_{frame}", 255),
        ("{clip}_aug{frame}", 255),
        ("{clip}_jpg.rf.{frame:032}", 255),
    ],
    ids=["by looks", "by folder", "by a frame's name", "by a copy's name", "by Roboflow's name"],
)
def test_the_frames_of_a_clip_stay_on_one_side(tmp_path, name, noise, clips):
    rng = np.random.default_rng(0)
    for kind, clip in np.ndindex(2, clips):
        scene = np.kron(rng.integers(200, size=(4, 4, 3)), np.ones((4, 4, 1)))
        for frame in range(6):
            pixels = (scene + rng.integers(noise, size=scene.shape)) % 256
            file = name.format(kind=kind, clip=clip, frame=frame)
            save(tmp_path / "ab"[kind] / f"{file}.png", pixels.astype(np.uint8))
    found = load(tmp_path)
    (fold,) = found.folds
    assert np.bincount(found.images.labels[fold.valid]).tolist() == [6, 6]
    assert not set(fold.valid // 6) & set(fold.train // 6)


def test_a_class_whose_images_all_look_alike_is_split_as_usual(tmp_path):
    alike = (PIXELS[LABELS] * 0.98 + PIXELS[::-1] * 0.02).astype(np.uint8)
    assert load(class_folders(tmp_path, alike)).folds[0].valid.tolist() == [1, 6, 14]


@pytest.mark.slow
def test_repeated_tensors_stay_on_one_side_and_leave_training_for_the_test_split():
    import torch
    from torch.utils.data import TensorDataset

    from evolve_trainers.data import tensors

    values = torch.arange(21.0).repeat(3)[:, None]
    parts = {"train": TensorDataset(values, values), "test": TensorDataset(values[:1], values[:1])}
    name, content = tensors.adopt(parts, DataSettings())
    found = tensors.load(settings(name), content)
    (fold,) = found.folds
    train, valid = (set(found.inputs[rows, 0].tolist()) for rows in (fold.train, fold.valid))
    assert (len(train), len(valid), train | valid) == (16, 4, set(range(1, 21)))


@pytest.mark.slow
@pytest.mark.parametrize("folds", [1, 3])
@pytest.mark.parametrize(("step", "axis"), [(1, 1), (4, 1), (1, 2)])
def test_no_step_of_a_series_is_in_windows_on_both_sides(step, axis, folds):
    import torch
    from torch.utils.data import TensorDataset

    from evolve_trainers.data import tensors

    windows = torch.arange(800.0).view(400, 2).unfold(0, 11, step).movedim(2, 1)
    given = TensorDataset(windows[:, :-1].movedim(1, axis), windows[:, -1])
    name, content = tensors.adopt(given, DataSettings())
    made = tensors.load(settings(name, folds=folds), content).folds
    assert made[0].valid[-1] == len(windows) - 1
    for fold in made:
        assert not np.intersect1d(windows[fold.train], windows[fold.valid]).size
        assert len(fold.train) + len(fold.valid) >= len(windows) - 20


def test_padding_and_constant_inputs_are_no_windows():
    padded = np.pad(np.random.default_rng(0).integers(1, 99, (200, 4)), ((0, 0), (6, 6)))
    assert window_reach(padded) == window_reach(np.ones((200, 8))) == window_reach(PIXELS) == 0


@given(st.lists(st.integers(1, 8), min_size=12, max_size=60), st.sampled_from([1, 3]))
def test_groups_of_any_sizes_stay_whole_and_every_class_is_on_both_sides(counts, folds):
    groups = np.repeat(np.arange(len(counts)), counts)
    source, rows = Source("toy", np.empty(0), groups % 2, ()), np.arange(len(groups))
    if max(counts) > 1:
        for fold in make_folds(source, rows, DataSettings(folds=folds), groups):
            assert not set(groups[fold.train]) & set(groups[fold.valid])
            assert set(groups[fold.train] % 2) == set(groups[fold.valid] % 2) == {0, 1}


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
