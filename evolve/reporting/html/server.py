"""The server behind `evolve watch`. It listens on loopback, and asks every request for a token."""

from __future__ import annotations

import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from evolve.blobs import is_url
from evolve.errors import UsageError
from evolve.reporting.html.document import as_json, page
from evolve.reporting.html.following import LiveReport

# A tunnel may use any port. A web site that points its own name here sends that name instead.
_OUR_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class ReportServer(ThreadingHTTPServer):
    """Serves the page at `/`, and its updates at `/data`. `url` is the address to open."""

    def __init__(self, run: str, port: int) -> None:
        if is_url(run):
            raise UsageError(
                "evolve watch needs the run's folder. For a bucket, use evolve report."
            )
        self.report = LiveReport(run)
        page(self.report.data)  # so that a missing extra is reported before serving begins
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
    error_message_format = "%(message)s.\n"
    error_content_type = "text/plain; charset=utf-8"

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
        news = self.server.report.news(given.get("version"))
        if path == "/":
            return self._send(page(self.server.report.data), "text/html")
        return self._send(as_json(news), "application/json")

    def _send(self, text: str, kind: str) -> None:
        content = text.encode(errors="backslashreplace")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        with suppress(ConnectionError):  # the browser has disconnected
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since a line for every request would scroll the address out of view."""
