"""The machine's one decoded copy, and streaming in its place."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from evolve.errors import UsageError
from evolve_trainers.data.pictures import Files
from specimens import PIXELS, assert_clean, class_folders, load, refusal, save


@pytest.fixture
def reads(monkeypatch):
    """The files that are read."""
    seen, read = [], Files.read

    def counted(files, row):
        seen.append(files.paths[row])
        return read(files, row)

    monkeypatch.setattr(Files, "read", counted)
    return seen


def test_workers_share_one_copy_that_is_made_once(tmp_path, cache, reads):
    class_folders(tmp_path)
    with ThreadPoolExecutor(3) as pool:
        loaded = list(pool.map(lambda _: load(tmp_path), range(3)))
    assert len(reads) == 2 * 15  # to check, and to decode
    assert {one.images.pixels.filename for one in loaded} == set(cache.rglob("*.npy"))
    for one in loaded:
        assert_clean(one)


@pytest.mark.slow
def test_torch_takes_the_copy_without_a_warning_and_cannot_change_it(tmp_path):
    import torch

    with warnings.catch_warnings(action="error"):
        torch.from_numpy(load(class_folders(tmp_path)).images.pixels).zero_()
    assert_clean(load(tmp_path))


def test_many_images_keep_their_order_and_show_progress(tmp_path, capsys):
    pixels = np.random.default_rng(0).integers(256, size=(1100, 2, 2, 1), dtype=np.uint8)
    for row, one in enumerate(pixels):
        save(tmp_path / f"{row // 550}/{row:04}.png", one)
    assert np.array_equal(load(tmp_path).images.pixels, pixels)
    shown = capsys.readouterr()
    assert "Decoding 1,100 images" in shown.err
    assert not shown.out


def test_data_past_the_stated_size_is_streamed(tmp_path, cache):
    lazy = load(class_folders(tmp_path), cache_gb=1e-5)
    assert not isinstance(lazy.images.pixels, np.ndarray)
    assert not list(cache.rglob("*.npy"))
    assert_clean(lazy)
    assert lazy.info == load(tmp_path).info
    copy = pickle.loads(pickle.dumps(lazy.images.pixels))
    assert (copy.shape, copy.dtype) == (PIXELS.shape, np.uint8)
    assert np.array_equal(copy[np.array([7, 0, 7])], PIXELS[[7, 0, 7]])
    (tmp_path / "dog/07.png").unlink()
    with pytest.raises(UsageError, match=r"dog/07\.png: No such file"):
        copy[np.array([7])]


def test_a_limit_reads_only_the_images_that_it_keeps(tmp_path, reads):
    found = load(class_folders(tmp_path), limit=9)
    assert np.bincount(found.images.labels).tolist() == [3, 3, 3]
    rows = sorted({int(path[-6:-4]) for path in reads})
    assert np.array_equal(found.images.pixels, PIXELS[rows])


def test_a_passing_fault_is_not_remembered(tmp_path, monkeypatch):
    def failing(files, row):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(Files, "read", failing)
        assert "Input/output error" in refusal(class_folders(tmp_path))
    assert_clean(load(tmp_path))


def test_what_a_killed_process_left_is_cleared(tmp_path, cache):
    made = load(class_folders(tmp_path)).images.pixels.filename
    partial = made.rename(made.with_name(f".{made.name}.1234.partial"))
    assert_clean(load(tmp_path))
    assert not partial.exists()


def test_a_cache_that_cannot_be_written(tmp_path, cache):
    (cache / "decoded").touch()
    assert "set EVOLVE_CACHE" in refusal(class_folders(tmp_path))
