"""A Google Cloud Storage emulator on loopback, for the real client.

Use `from bucket import bucket` for the fixture, or `with emulated_bucket() as bucket` for a wider
scope. Either sets STORAGE_EMULATOR_HOST, so processes started meanwhile find it; `bucket.env` holds
it for those given an environment of their own. Then pass `--blobs bucket.url`.
"""

import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from http.server import HTTPServer
from unittest.mock import patch

import pytest
from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage
from google.cloud.storage import Client

NAME = "test-bucket"


@dataclass
class Bucket:
    port: int
    url: str = f"gs://{NAME}/searches"

    @property
    def env(self):
        return {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{self.port}"}

    @cached_property
    def _bucket(self):
        with patch.dict(os.environ, self.env):
            return Client(project=None).bucket(NAME)

    def file(self, url):
        """The client's handle on the object at a gs:// URL."""
        return self._bucket.blob(url.removeprefix(f"gs://{NAME}/"))

    def urls(self, containing=""):
        """Every object whose URL contains this text."""
        urls = (f"gs://{NAME}/{file.name}" for file in self._bucket.list_blobs())
        return sorted(url for url in urls if containing in url)

    def runs(self):
        """The URL of each run under `url`."""
        return sorted({"/".join(url.split("/")[:5]) for url in self.urls(f"{self.url}/")})


class LoopbackServer(HTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)

    def handle_error(self, request, client_address):
        """Tests kill clients in the middle of requests."""

    @contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield self.server_port
        finally:
            self.shutdown()
            self.server_close()


@contextmanager
def emulated_bucket():
    storage = Storage(use_memory_fs=True)
    create_bucket(NAME, storage)
    with (
        LoopbackServer(partial(RequestHandler, storage)).serving() as port,
        pytest.MonkeyPatch.context() as environment,
    ):
        emulated = Bucket(port)
        environment.setenv("STORAGE_EMULATOR_HOST", emulated.env["STORAGE_EMULATOR_HOST"])
        yield emulated


@pytest.fixture
def bucket():
    """An empty bucket."""
    with emulated_bucket() as emulated:
        yield emulated
