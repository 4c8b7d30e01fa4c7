"""Fetching a file once for each machine."""

from __future__ import annotations

import hashlib
import http.client
import urllib.request
from pathlib import Path

import filelock
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from evolve.files.atomic import atomic_path

_TIMEOUT_SECONDS = 30


class DownloadError(Exception):
    """Says what went wrong. The caller adds how to supply the file instead."""


def download(url: str, path: Path, md5: str) -> None:
    """Make sure that `path` exists. It never holds a partial or a wrong download."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                with atomic_path(path) as temporary:
                    if _fetch(url, temporary, path.name) != md5:
                        raise DownloadError(f"{url} gave a file with the wrong checksum")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise DownloadError(f"{url}: {getattr(error, 'reason', error)}") from None


def _fetch(url: str, path: Path, name: str) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    columns = (
        TextColumn(f"Downloading {name}"),
        BarColumn(),
        DownloadColumn(),
        TimeRemainingColumn(),
    )
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        path.open("wb") as file,
        Progress(*columns, console=Console(stderr=True)) as progress,
    ):
        task = progress.add_task(name, total=int(response.headers["Content-Length"] or 0) or None)
        while chunk := response.read(1 << 18):
            file.write(chunk)
            digest.update(chunk)
            progress.advance(task, len(chunk))
    return digest.hexdigest()
