"""Writing a document that a flag names."""

from __future__ import annotations

import os
from pathlib import Path

from evolve.cli.output import say
from evolve.errors import UsageError
from evolve.files.atomic import output_path


def check_target(path: Path, flag: str, *suffixes: str) -> Path:
    """The file to write. Asking for its suffix keeps a slip from replacing a record or data."""
    path = Path(os.path.expanduser(path))
    if os.path.isdir(path) or path.suffix.lower() not in suffixes:
        raise UsageError(f"{flag} must name a file that ends in {suffixes[0]}, not {path}.")
    return path


def save(path: Path, document: str | bytes) -> None:
    """Write the file whole or not at all, and say so."""
    content = document.encode(errors="backslashreplace") if isinstance(document, str) else document
    with output_path(path, "path") as temporary:
        temporary.write_bytes(content)
    say(f"Wrote {path}.")
