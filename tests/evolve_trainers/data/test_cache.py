"""The size of the decoded cache, and the arrays that workers map from it."""

import gc

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from evolve_trainers.data import npz, sources
from evolve_trainers.data.arrays import resized, resized_batch
from evolve_trainers.data.cache import cached, read_cached, shared_array
from specimens import LABELS, PIXELS, assert_clean, load, load_test, png, refusal

LARGE = np.random.default_rng(0).integers(256, size=(600, 32, 32, 3), dtype=np.uint8)


def use(*names):
    for name in names:
        read_cached(cached(name, ".json"), lambda path: path.write_bytes(bytes(1000)))


def kept(names):
    return "".join(name for name in names if cached(name, ".json").exists())


def test_the_least_recently_used_files_are_dropped(monkeypatch):
    monkeypatch.setenv("EVOLVE_CACHE_GB", "0.0000035")
    use(*"abcad")
    assert kept("abcd") == "acd"


def test_a_file_stays_while_any_view_of_its_array_lives(monkeypatch):
    monkeypatch.setenv("EVOLVE_CACHE_GB", "0")
    view = np.asarray(shared_array("a", 15, lambda: [PIXELS]))[3:]
    use("b", "c")
    assert (cached("a", ".npy").exists(), kept("bc")) == (True, "c")
    del view
    use("d")
    assert not cached("a", ".npy").exists()


def test_streamed_shards_stay_while_they_are_in_use(tmp_path, monkeypatch, cache):
    monkeypatch.setenv("EVOLVE_CACHE_GB", "0")
    table = pyarrow.table({"image": list(map(png, PIXELS)), "label": LABELS})
    parquet.write_table(table, tmp_path / "a.parquet")
    lazy = load(tmp_path, cache_gb=0)
    use("a")
    assert list(cache.rglob("*.arrow"))
    assert_clean(lazy, classes="012")
    del lazy
    gc.collect()
    use("b")
    assert not list(cache.rglob("*.arrow"))


def test_a_size_that_is_no_number_is_refused(monkeypatch, large):
    monkeypatch.setenv("EVOLVE_CACHE_GB", "lots")
    assert "EVOLVE_CACHE_GB is 'lots'" in refusal(large())


@pytest.fixture
def large(tmp_path):
    def make(pixels=LARGE):
        labels = np.arange(600) % 3
        val = {"x_val": np.roll(pixels[:30], 8, axis=2), "y_val": labels[:30]}
        np.savez(tmp_path / "a.npz", x=pixels, y=labels, x_test=pixels, y_test=labels, **val)
        return tmp_path / "a.npz"

    return make


@pytest.mark.parametrize("options", [{}, {"limit": 500}])
@pytest.mark.parametrize("form", ["bytes", "floats, channels first"])
def test_large_arrays_are_read_once_and_mapped(large, form, options, monkeypatch):
    path = large(LARGE if form == "bytes" else LARGE.transpose(0, 3, 1, 2) / np.float32(255))
    with monkeypatch.context() as patch:
        patch.setattr(sources, "WORTH_SHARING_BYTES", np.inf)
        direct = load(path, **options)
    test = load_test(path)
    monkeypatch.delattr(npz, "_opened")
    found = load(path, **options)
    assert found.info == direct.info
    assert np.array_equal(found.images.pixels, direct.images.pixels)
    assert np.array_equal(test.pixels, LARGE)
    for pixels in (found.images.pixels, test.pixels):
        assert isinstance(pixels, np.memmap) and pixels.filename and pixels.flags.c_contiguous


def test_a_changed_file_is_read_again_and_arrays_need_no_cache(large, cache, monkeypatch):
    load(large())
    assert np.array_equal(load(large(255 - LARGE)).images.pixels[:600], 255 - LARGE)
    (cache / "file").touch()
    monkeypatch.setenv("EVOLVE_CACHE", str(cache / "file"))
    assert np.array_equal(load(large(LARGE / 255)).images.pixels[:600], LARGE)


@pytest.mark.slow
def test_resized_arrays_are_shared_too(large):
    found = load(large(), image_size=64)
    pixels = resized(found.images.pixels, found.info)
    assert isinstance(pixels, np.memmap)
    assert np.array_equal(pixels, resized_batch(found.images.pixels, found.info))
