"""A Google Cloud Storage emulator on loopback, for the real client.

Use `from bucket import bucket` for the fixture, or `with emulated_bucket() as bucket` for a wider
scope. Either sets STORAGE_EMULATOR_HOST, so processes started meanwhile find it; `bucket.env` holds
it for those given an environment of their own. Then pass `--blobs bucket.url`.
"""

import http.client
import json
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import ThreadingMixIn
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
        # Or each client looks the bucket up on a thread that can outlive the emulator.
        environment.setenv("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        yield emulated


@pytest.fixture
def bucket():
    """An empty bucket."""
    with emulated_bucket() as emulated:
        yield emulated


@dataclass
class Faults:
    """What a proxy in front of the emulator does to requests."""

    rule: object = None
    """`rule(kind, text)` gets "upload", "download", "list" or "delete", and the request's path with
    the start of its body, which hold the object's name. It returns None, an HTTP status, a status
    and its JSON, "drop" (unsent), "drop_reply" (done, but unanswered), "cut" (half a reply) or
    "corrupt"."""
    done: list = field(default_factory=list)

    def inject(self, kind, *faults, containing=""):
        """Have the next requests of a kind meet these faults, one each."""
        left = list(faults)
        self.rule = lambda k, text: (
            left.pop(0) if left and k == kind and containing in text else None
        )


def _flip(content):
    at = len(content) * 3 // 4
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


class _Proxy(BaseHTTPRequestHandler):
    def __init__(self, port, faults, *arguments):
        self.port, self.faults = port, faults
        super().__init__(*arguments)

    def relay(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        reading = "download" if "alt=media" in self.path else "list"
        kind = {"GET": reading, "DELETE": "delete"}.get(self.command, "upload")
        rule = self.faults.rule
        fault = rule and rule(kind, self.path + body[:400].decode("latin-1"))
        if fault:
            self.faults.done.append((kind, fault))
        if isinstance(fault, int):
            return self.send_error(fault)
        if isinstance(fault, tuple):
            content = json.dumps(fault[1]).encode()
            self.send_response_only(fault[0])
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return self.wfile.write(content)
        if fault == "drop":
            return None
        if fault == "corrupt" and kind == "upload":
            body = _flip(body)
        emulator = http.client.HTTPConnection("127.0.0.1", self.port)
        emulator.request(self.command, self.path, body, dict(self.headers))
        reply = emulator.getresponse()
        content = reply.read()
        emulator.close()
        if fault == "drop_reply":
            return None
        if fault == "corrupt" and kind == "download":
            content = _flip(content)
        self.send_response_only(reply.status)
        for header in reply.getheaders():
            self.send_header(*header)
        self.end_headers()
        return self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *_):
        pass


class _ProxyServer(ThreadingMixIn, LoopbackServer):
    daemon_threads = True


@pytest.fixture
def faults(bucket):
    """Puts a proxy between evolve and the bucket. `bucket`'s own methods go around it."""
    injected = Faults()
    with (
        _ProxyServer(partial(_Proxy, bucket.port, injected)).serving() as port,
        pytest.MonkeyPatch.context() as environment,
    ):
        environment.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        yield injected
