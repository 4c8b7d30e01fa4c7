"""`evolve watch`: the report, served to this machine alone. It never writes to the run."""

from __future__ import annotations

import re
import secrets
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from evolve.blobs import is_url
from evolve.core.trial import Trial
from evolve.errors import EvolveError, UsageError
from evolve.record.folder import RunFolder
from evolve.record.snapshot import read_snapshot
from evolve.reporting.html.contents import contents
from evolve.reporting.html.document import as_json, page
from evolve.reporting.html.importance import importance
from evolve.runs.run import Run

# Any port, for a tunnel may have another. A site whose name was pointed here sends that name.
_OUR_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_SHARE = 0.008
"""Of one core, spent on updates while a controller runs."""
_SAVED_SECONDS = 0.15
"""The most of that which can be saved up, so that one slow update does not delay the next."""
_REFIT_GROWTH = 1.5


class _Report:
    """A run's report, renewed when it is asked for, has changed and can be afforded."""

    def __init__(self, run: Run) -> None:
        self._run, self._folder = run, RunFolder(run.folder)
        self._fitted: dict[tuple[str, ...], tuple[int, dict[str, Any] | None]] = {}
        self._lock = threading.Lock()
        self._seen: object = None
        self._due = 0.0
        self._renew()

    def current(self) -> dict[str, Any]:
        with self._lock:
            if time.monotonic() >= self._due or not self._folder.is_locked():
                began = time.thread_time()
                with suppress(EvolveError, OSError):  # the last report stands while a run is moved
                    self._renew()
                earliest = max(self._due, time.monotonic() - _SAVED_SECONDS / _SHARE)
                self._due = earliest + (time.thread_time() - began) / _SHARE
            return self._data

    def _renew(self) -> None:
        size = self._folder.journal.stat().st_size
        running = read_snapshot(self._folder).get("running")
        if (now := (size, running, self._folder.is_locked())) != self._seen:
            self._run.refresh()
            self._data = contents([self._run], self._importance) | {"live": uuid.uuid4().hex}
            self._seen = now

    def _importance(
        self, trials: Sequence[Trial], metric: str, genes: Sequence[str], maximize: bool
    ) -> Any:
        """Its model costs more than all the rest, so it is fitted again only as the run grows."""
        count, found = self._fitted.get((metric, *genes), (0, None))
        if found is None or len(trials) >= _REFIT_GROWTH * count or not self._run.live:
            found = importance(trials, metric, genes, maximize)
            self._fitted[metric, *genes] = len(trials), found
        return found


class ReportServer(ThreadingHTTPServer):
    """`/` is the page, which asks `/data` for what is newer than it has."""

    def __init__(self, run: str, port: int) -> None:
        if is_url(run):
            raise UsageError(
                "evolve watch needs the run's folder. For a bucket, use evolve report."
            )
        self.report = _Report(Run(run))
        page(self.report.current())  # so that a missing extra is told here
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UsageError(
                f"Cannot use port {port}: {error.strerror}. Give another --port."
            ) from None
        self.token = secrets.token_hex(24)
        # The token stays in the address. A cookie would also be sent to other users' ports.
        self.url = f"http://127.0.0.1:{self.server_port}/?token={self.token}"


class _Handler(BaseHTTPRequestHandler):
    server: ReportServer

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        given = dict(parse_qsl(query))
        if not _OUR_HOST.fullmatch(self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN, "Open it as localhost or 127.0.0.1")
        if not secrets.compare_digest(given.get("token", "").encode(), self.server.token.encode()):
            return self.send_error(
                HTTPStatus.FORBIDDEN, "Open the address that evolve watch printed, with its token"
            )
        if path not in ("/", "/data"):
            return self.send_error(HTTPStatus.NOT_FOUND)
        data = self.server.report.current()
        if path == "/":
            return self._send(page(data), "text/html")
        unchanged = given.get("version") == data["live"]
        return self._send("null" if unchanged else as_json(data), "application/json")

    def _send(self, text: str, kind: str) -> None:
        content = text.encode(errors="backslashreplace")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        with suppress(ConnectionError):  # the reader has left
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each second's request would bury the address."""
