import random
import sys
from pathlib import Path

import pytest
import requests
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import RefreshError, TransportError
from hypothesis import given
from hypothesis import strategies as st

from bucket import bucket, faults  # noqa: F401
from commands import refused, run
from evolve.blobs import open_store
from evolve.blobs.base import UnreachableError, checksum
from evolve.blobs.bucket import BlobCache
from evolve.blobs.config import BucketSettings
from evolve.core.job import Blob, BlobError

# ruff: noqa: F811
WEIGHTS = random.Random(0).randbytes(20_000)
SEARCH = ("search", "--space", "toy:Toy", "--trials", 1, "--blobs")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("EVOLVE_CACHE", str(folder))
    return folder / "blobs"


def store_in(bucket, **settings):
    return open_store(bucket.url, Path(), "run", BucketSettings(**{"cache_size": 0, **settings}))


@pytest.mark.parametrize("fault", [503, 429, "drop", "drop_reply", "cut", "corrupt"])
def test_each_request_outlasts_a_fault(bucket, faults, fault):
    store = store_in(bucket)
    faults.inject("upload", fault)
    blob = store.put("a", WEIGHTS)
    faults.inject("download", fault)
    assert store.get(blob) == WEIGHTS
    faults.inject("list", fault)
    assert store.names() == [blob.name]
    faults.inject("delete", fault)
    store.delete(blob.name)
    assert (len(faults.done), bucket.urls()) == (4, [])


def test_a_large_upload_outlasts_faults_in_its_middle(bucket, faults):
    store, content = store_in(bucket), WEIGHTS * 450
    faults.inject("upload", 503, "corrupt", containing="upload_id")
    assert store.get(store.put("a", content)) == content
    assert len(faults.done) == 2


@pytest.mark.parametrize(
    ("fault", "cause"), [(503, "HTTP 503"), ("drop", "connection"), ("corrupt", "damaged")]
)
def test_retries_are_bounded(bucket, faults, fault, cause):
    store = store_in(bucket, retry_for=0.2)
    blob = store.put("a", WEIGHTS)
    faults.rule = lambda *_: fault
    with pytest.raises(BlobError, match=f"{cause}.*after retrying for 0.2 s"):
        store.get(blob)
    assert 2 <= len(faults.done) <= 5


def test_no_request_of_a_large_upload_is_waited_for_long(bucket, monkeypatch):
    store, content, timeouts, send = store_in(bucket), WEIGHTS * 2000, [], requests.Session.send

    def watched(session, request, **options):
        timeouts.append(options["timeout"])
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", watched)
    assert store.get(store.put("a", content)) == content
    assert max(timeouts) < 90


def test_a_token_that_times_out_is_a_passing_fault(bucket, monkeypatch):
    store = store_in(bucket, retry_for=0.1)
    blob = store.put("a", WEIGHTS)

    def refresh(*_):  # as a VM's credentials fail
        raise RefreshError("timed out") from TransportError("timed out")

    monkeypatch.setattr(AnonymousCredentials, "before_request", refresh)
    with pytest.raises(UnreachableError, match="sign-in service fails, after retrying"):
        store.get(blob)


@pytest.mark.parametrize(
    ("answer", "warned"),
    [
        ((200, {"softDeletePolicy": {"retentionDurationSeconds": "604800"}}), True),
        ((200, {"softDeletePolicy": {"retentionDurationSeconds": "0"}}), False),
        (403, False),
    ],
)
def test_a_bucket_that_bills_deleted_files(here, bucket, faults, caplog, answer, warned):
    faults.inject("list", answer, containing="/b/test-bucket?")
    run(*SEARCH, bucket.url, "--executor", "inline")
    assert faults.done
    assert ("7 more days" in caplog.text and "--clear-soft-delete" in caplog.text) == warned


def test_the_cache_spares_downloads_and_is_never_trusted(bucket, faults, cache):
    blob = store_in(bucket).put("a", WEIGHTS)
    store = store_in(bucket, cache_size="1M")
    assert store.get(blob) == WEIGHTS
    own = store.put("b", b"mine")
    faults.rule = lambda *_: 403
    assert (store.get(blob), store.get(own), faults.done) == (WEIGHTS, b"mine", [])
    faults.rule = None
    (cache / blob.sha256).write_bytes(WEIGHTS[::-1])
    assert store.get(blob) == WEIGHTS == (cache / blob.sha256).read_bytes()


def test_a_cache_that_cannot_be_written_is_done_without(bucket, cache):
    cache.write_text("a file in the folder's place")
    store = store_in(bucket, cache_size="1M")
    assert store.get(store.put("a", WEIGHTS)) == WEIGHTS


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 12)), max_size=20))
def test_the_cache_keeps_the_most_recently_used_that_fit(tmp_path_factory, uses):
    folder, cache, recent = tmp_path_factory.mktemp("cache"), BlobCache(10), []
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("EVOLVE_CACHE", str(folder))
        for putting, size in uses:
            blob = Blob("a", checksum(bytes(size)), size)
            if putting:
                cache.put(blob, bytes(size))
            else:
                assert cache.get(blob) == (bytes(size) if size in recent else None)
            if size in recent or (putting and size <= 10):
                recent = [*(other for other in recent if other != size), size]
            while sum(recent) > 10:
                recent.pop(0)
            assert sorted(path.stat().st_size for path in folder.glob("*/*")) == sorted(recent)


@pytest.mark.parametrize(
    ("text", "size"), [("10G", 10**10), ("500 MB", 5 * 10**8), ("1GiB", 2**30), (0, 0)]
)
def test_a_cache_size_as_people_write_it(text, size):
    assert BucketSettings(cache_size=text).model_dump(mode="json")["cache_size"] == size


class TestTheCheckBeforeAnyTraining:
    @pytest.fixture(autouse=True)
    def nothing_is_left(self, here, bucket):
        yield
        assert not list(here.iterdir())

    def test_a_missing_bucket(self):
        assert "gcloud storage buckets create gs://absent" in refused(*SEARCH, "gs://absent/a")

    @pytest.mark.parametrize("url", ["s3://bucket/a", "gs://", "gs://Bucket/a", "gs://abc/../a"])
    def test_a_bad_url(self, url):
        assert "gs://BUCKET/PREFIX" in refused(*SEARCH, url)

    @pytest.mark.parametrize("kind", ["list", "upload", "download", "delete"])
    def test_a_missing_permission(self, bucket, faults, kind):
        faults.inject(kind, 403)
        assert "roles/storage.objectUser" in refused(*SEARCH, bucket.url)

    @pytest.mark.parametrize("kind", ["list", "upload", "download", "delete"])
    @pytest.mark.parametrize(
        ("status", "said", "remedy"),
        [
            (403, "Provided scope(s) are not authorized", "--scopes=cloud-platform"),
            (400, "Bucket is a requester pays bucket but no user project provided.", "QUOTA_PROJ"),
            (403, "me does not have serviceusage.services.use access", "serviceUsageConsumer"),
        ],
    )
    def test_a_refusal_that_no_role_mends(self, bucket, faults, kind, status, said, remedy):
        faults.inject(kind, (status, {"error": {"code": status, "message": said}}))
        message = refused(*SEARCH, bucket.url)
        assert remedy in message
        assert "objectUser" not in message

    def test_no_answer(self, bucket, faults):
        faults.rule = lambda *_: "drop"
        assert "network" in refused(*SEARCH, bucket.url, "--set", "bucket.retry_for=0.1")

    def test_a_bad_key_file(self, bucket, monkeypatch, tmp_path_factory):
        key = tmp_path_factory.mktemp("keys") / "key.json"
        key.write_text('{"type": "service_account", "private_key": "s3cret"}')
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(key))
        # Still the emulator, but by a setting under which the client wants credentials.
        monkeypatch.setenv("API_ENDPOINT_OVERRIDE", bucket.env["STORAGE_EMULATOR_HOST"])
        with monkeypatch.context() as environment:
            environment.delenv("STORAGE_EMULATOR_HOST")
            message = refused(*SEARCH, bucket.url)
        assert "gcloud auth application-default login" in message
        assert "s3cret" not in message

    def test_a_missing_extra(self, bucket, monkeypatch):
        monkeypatch.setitem(sys.modules, "google.cloud.storage", None)
        assert 'pip install ".[gcs]"' in refused(*SEARCH, bucket.url)

    def test_a_url_as_the_run_folder(self, bucket):
        assert f"--blobs {bucket.url}" in refused(*SEARCH[:-1], "--out", bucket.url)
