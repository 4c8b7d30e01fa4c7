from dataclasses import replace

import numpy as np
import pytest

from evolve.errors import UsageError
from evolve_trainers.data import read_inputs
from evolve_trainers.data.arrays import resized
from specimens import GREY, LABELS, PIXELS, class_folders, load, save


def read(path, info):
    names, pixels = zip(*read_inputs(path, info), strict=True)
    return [name for batch in names for name in batch], np.concatenate(pixels)


@pytest.mark.parametrize("size", [None, 7, 40])
@pytest.mark.parametrize("pixels", [PIXELS, GREY, GREY.astype(np.uint16) * 16])
def test_files_are_prepared_as_for_training(tmp_path, pixels, size):
    trained = load(class_folders(tmp_path / "pets", pixels[:, :, :11]), image_size=size)
    expected = trained.images.pixels
    (tmp_path / "pets/cat/.DS_Store").touch()
    names, found = read(tmp_path / "pets", trained.info)
    assert (names[5], found.dtype) == ("dog/05.png", expected.dtype)
    assert np.array_equal(found, expected)
    names, found = read(tmp_path / "pets/dog/05.png", trained.info)
    assert (names, found.tolist()) == (["05.png"], expected[5:6].tolist())
    (tmp_path / "wanted.csv").write_text("id\n12\n03\n")
    names, found = read(tmp_path / "wanted.csv", trained.info)
    assert (names, found.tolist()) == (["12", "03"], expected[[12, 3]].tolist())


def test_the_channels_are_the_models(tmp_path):
    colour, grey = class_folders(tmp_path / "colour"), class_folders(tmp_path / "grey", GREY)
    assert np.array_equal(read(grey, load(colour).info)[1], GREY.repeat(3, axis=3))
    luma = PIXELS @ [[0.299], [0.587], [0.114]]
    assert np.abs(read(colour, load(grey).info)[1] - luma).max() < 0.51


def test_kaggles_test_table_means_the_test_folder(tmp_path):
    info = load(class_folders(tmp_path / "train")).info
    save(tmp_path / "test/00.png", PIXELS[9])
    (tmp_path / "test.csv").write_text("id\n00\n")
    assert np.array_equal(read(tmp_path / "test.csv", info)[1], PIXELS[9:10])


def test_unreadable_files_are_named_after_the_others_are_given(tmp_path):
    info = load(class_folders(tmp_path)).info
    (tmp_path / "cat/bad.png").touch()
    batches = read_inputs(tmp_path, info)
    assert len(next(batches)[0]) == 15
    with pytest.raises(UsageError, match=r"cat/bad\.png: not an image"):
        next(batches)
    (tmp_path / "empty").mkdir()
    for name, message in {"empty": "no images in", "gone": "no file or folder"}.items():
        with pytest.raises(UsageError, match=message):
            read_inputs(tmp_path / name, info)


@pytest.mark.slow
def test_arrays(tmp_path):
    many = np.tile(PIXELS, (5, 1, 1, 1))
    np.savez(tmp_path / "train.npz", x=many, y=np.tile(LABELS, 5))
    np.savez(tmp_path / "new.npz", scans=many.transpose(0, 3, 1, 2) / 255)
    trained = load(tmp_path / "train.npz", image_size=9)
    names, found = read(tmp_path / "new.npz", trained.info)
    assert names == list(map(str, range(75)))
    assert np.array_equal(found, resized(trained.images.pixels, trained.info))

    np.savez(tmp_path / "standardised.npz", x=PIXELS / 64 - 2)
    raw = replace(trained.info, values="raw", height=16, width=16)
    assert np.array_equal(read(tmp_path / "standardised.npz", raw)[1], PIXELS / 64 - 2)
    with pytest.raises(UsageError, match="has values from -2 to"):
        read(tmp_path / "standardised.npz", trained.info)
    with pytest.raises(UsageError, match="holds ordinary pixels"):
        read(tmp_path / "train.npz", raw)
