"""What every blob store promises."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from bucket import bucket  # noqa: F401
from evolve.blobs import open_store
from evolve.blobs.config import BucketSettings
from evolve.core.job import BlobError


@pytest.fixture(params=["run folder", "shared folder", "bucket"])
def store_of(request, tmp_path):
    """Opens a run's store. Every run is given the same --blobs."""
    location = str(tmp_path / "shared") if request.param == "shared folder" else None
    if request.param == "bucket":
        location = request.getfixturevalue("bucket").url
    return lambda run: open_store(location, tmp_path / run, run, BucketSettings(cache_size=0))


@pytest.fixture
def store(store_of):
    return store_of("run")


@pytest.mark.parametrize("size", [0, 1, 70_000, 9_000_000])  # the last is a resumable upload
def test_what_is_put_comes_back(store, size):
    content = random.Random(size).randbytes(size)
    blob = store.put("weights.safetensors", content)
    assert (store.get(blob), blob.size, store.names()) == (content, size, [blob.name])
    assert store.locate(blob.name).endswith("weights.safetensors")


def test_a_check_leaves_nothing_behind(store):
    store.check()
    assert store.names() == []


def test_a_deleted_blob_is_lost_and_can_be_deleted_again(store):
    gone, kept = store.put("a", b"1"), store.put("b", b"2")
    store.delete(gone.name)
    store.delete(gone.name)
    assert store.names() == [kept.name]
    with pytest.raises(BlobError, match=f"{gone.name} cannot be read"):
        store.get(gone)


@pytest.mark.parametrize("damaged", [b"", b"weight", b"Weights"])
def test_a_corrupt_blob_is_never_handed_out(store, damaged):
    blob = store.put("a", b"weights")
    store.write(blob.name, damaged)
    with pytest.raises(BlobError, match="corrupt"):
        store.get(blob)


def test_a_worker_and_a_later_controller_find_the_same_blobs(store_of):
    store = store_of("run")
    store.check()
    blob = pickle.loads(pickle.dumps(store)).put("a", b"1")
    assert store.get(blob) == store_of("run").get(blob) == b"1"


def test_no_name_is_written_twice(store_of):
    first, second = store_of("run"), store_of("run")
    blobs = [store.put("000007-0-1-weights", b"same") for store in (first, first, second)]
    assert len(first.names()) == len({blob.name for blob in blobs}) == 3


def test_runs_cannot_touch_each_other(store_of):
    one, other = store_of("run"), store_of("run-2")
    theirs = other.put("a", b"theirs")
    assert one.names() == []
    one.write(theirs.name, b"mine")
    one.delete(theirs.name)
    assert other.get(theirs) == b"theirs"


def test_threads_may_share_a_store(store):
    contents = [bytes([n]) * 1000 for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        blobs = list(pool.map(lambda content: store.put(f"{content[0]}", content), contents))
        assert list(pool.map(store.get, blobs)) == contents
