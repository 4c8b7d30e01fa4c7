"""Checks and writes the output files that commands produce, such as reports and figures."""

from __future__ import annotations

import os
from pathlib import Path

from evolve.cli.output import say
from evolve.errors import UsageError
from evolve.files.atomic import output_path


def check_target(path: Path, flag: str, *suffixes: str) -> Path:
    """Expand and return an output path. Require one of `suffixes`, so a typo overwrites no data."""
    path = Path(os.path.expanduser(path))
    if os.path.isdir(path) or path.suffix.lower() not in suffixes:
        raise UsageError(f"{flag} must name a file that ends in {suffixes[0]}, not {path}.")
    return path


def save(path: Path, document: str | bytes) -> None:
    """Write `document` to `path` atomically, and tell the user."""
    content = document.encode(errors="backslashreplace") if isinstance(document, str) else document
    with output_path(path, "path") as temporary:
        temporary.write_bytes(content)
    say(f"Wrote {path}.")
