"""Decoding text files from any editor or spreadsheet."""

from __future__ import annotations

import codecs
from pathlib import Path

from evolve.errors import UsageError

# UTF-32's mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(raw: bytes) -> str:
    """Text from UTF-8, marked UTF-16 or UTF-32, or failing those Windows-1252."""
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), "utf-8-sig")
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def read_text(path: Path, max_bytes: int) -> str:
    """A file's text. A larger file than `max_bytes` is refused without being read whole."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > max_bytes:
        raise UsageError(
            f"{path} is larger than the limit of {max_bytes:,} bytes. Is it the right file?"
        )
    return decode(raw)
