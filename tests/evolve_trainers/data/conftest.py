import hashlib
import http.server
import threading

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("EVOLVE_CACHE", str(folder))
    return folder


@pytest.fixture
def mirror():
    """Serves `mirror.files` on loopback, and notes which are fetched."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = server.files.get(self.path[1:].partition("?")[0])
            if content is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Repo-Commit", server.commit)  # which the Hub's client asks for
            self.end_headers()
            return content

        def do_GET(self):
            server.asked.append(self.path[1:])
            cut = server.cuts.pop() if server.cuts else None
            self.wfile.write((self.do_HEAD() or b"")[:cut])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.cuts, server.commit = {}, [], [], "c" * 40
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
