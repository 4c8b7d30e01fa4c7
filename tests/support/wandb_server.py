"""A stand-in for W&B's service on loopback, with just enough of its API for the real client."""

import gzip
import json
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingMixIn

import pytest

from bucket import LoopbackServer


@dataclass
class Service:
    deleted: set = field(default_factory=set)
    """The ids of runs that a user has deleted."""
    deleted_status: int = 409
    refused: str | None = None
    """Part of the id of the runs whose history is refused."""
    history: dict = field(default_factory=dict)
    """The rows that each run's id has received."""
    files: bool = True
    """Whether artifacts, such as tables, are accepted."""


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, service, *arguments):
        self.service = service
        super().__init__(*arguments)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
        if self.path.endswith("/file_stream"):
            self.reply(*self.stream(self.path.split("/")[-2], request))
        else:
            self.reply(*self.query(request["query"], request.get("variables") or {}))

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.reply(200, {})

    def stream(self, run, request):
        if self.service.refused and self.service.refused in run:
            return 400, {"error": "refused"}
        lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
        self.service.history.setdefault(run, []).extend(map(json.loads, lines))
        return 200, {}

    def query(self, text, given):
        if "upsertBucket" in text:
            if (name := given["name"]) in self.service.deleted:
                message = f"run {name} was previously created and deleted; try a new run id"
                return self.service.deleted_status, {"errors": [{"message": message}]}
            project = {"id": "p", "name": "nas", "entity": {"id": "e", "name": "team"}}
            run = {
                "id": name,
                "name": name,
                "displayName": given["displayName"],
                "project": project,
            }
            return 200, {"data": {"upsertBucket": {"bucket": run, "inserted": True}}}
        if "createRunFiles" in text:
            url = f"http://{self.headers['Host']}/upload"
            files = [{"name": name, "uploadUrl": url} for name in given["files"]]
            return 200, {"data": {"createRunFiles": {"uploadHeaders": [], "files": files}}}
        if "createArtifact" in text:
            if not self.service.files:
                return 403, {"errors": [{"message": "the storage is full"}]}
            made = {"id": "a", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
            return 200, {"data": {"createArtifact": {"artifact": made}}}
        viewer = {"id": "u", "entity": "team", "username": "me"}
        return 200, {"data": {"viewer": viewer, "project": None}}

    def reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingMixIn, LoopbackServer):
    daemon_threads = True


@pytest.fixture
def service(monkeypatch):
    """Puts W&B online, against the stand-in."""
    state = Service()
    with _Server(partial(_Handler, state)).serving() as port:
        monkeypatch.setenv("WANDB_MODE", "online")
        for name in ("BASE_URL", "X_STATS_COREWEAVE_METADATA_BASE_URL"):
            monkeypatch.setenv(f"WANDB_{name}", f"http://127.0.0.1:{port}")
        yield state
