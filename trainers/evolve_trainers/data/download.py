"""Fetching a file once for each machine."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import filelock

_RETRIES = 2
_TIMEOUT_SECONDS = 30


class DownloadError(Exception):
    """Says what went wrong. The caller adds how to supply the file instead."""


def download(url: str, path: Path, md5: str) -> None:
    """Make sure that `path` exists. It never holds a partial or a wrong download."""
    import pooch
    import requests

    name = path.name
    files = pooch.Pooch(path.parent, "", {name: f"md5:{md5}"}, {name: url}, _RETRIES)
    over_http = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(),
        chunk_size=2**18,
        timeout=_TIMEOUT_SECONDS,
        headers={"Accept-Encoding": "identity"},
    )
    downloaders = {"http": over_http, "https": over_http, "file": _copy}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{name}.lock")):
            files.fetch(name, downloader=downloaders.get(urlsplit(url).scheme))
            path.chmod(path.parent.stat().st_mode & 0o666)  # it was made for its owner alone
    except requests.exceptions.ChunkedEncodingError:
        raise DownloadError(
            f"{url}: the connection was cut before the end of the file, {1 + _RETRIES} times"
        ) from None
    except (OSError, ValueError) as error:
        raise DownloadError(f"{url}: {error}") from None


def _copy(url: str, to: str, _: object) -> None:
    shutil.copyfile(unquote(urlsplit(url).path), to)
