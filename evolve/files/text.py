"""Reading text files, plain or gzipped, from any editor or spreadsheet."""

from __future__ import annotations

import gzip
import zlib
from pathlib import Path

from evolve.errors import UsageError

# Given a free choice, a detector reads a short Windows-1252 file as Hebrew or Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")


def read_text(path: Path, max_bytes: int) -> str:
    """A file's text. More than `max_bytes` is refused, and is never read or unpacked."""
    import chardet

    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            raw = (gzip.GzipFile(fileobj=file) if packed else file).read(max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > max_bytes:
        raise UsageError(
            f"{path} is larger than the limit of {max_bytes:,} bytes. Check that it is the right "
            "file, and drop what is not needed."
        )
    # With nothing after it, a last `é` of Windows-1252 would pass for UTF-8 that was cut short.
    found = chardet.detect(raw + raw[:4], max_bytes=len(raw) + 4, include_encodings=_ENCODINGS)
    return raw.decode(found["encoding"] or "utf-8", errors="replace")
