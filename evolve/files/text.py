"""Reads text files, plain or gzipped, from any editor or spreadsheet."""

from __future__ import annotations

import gzip
import re
import zlib
from pathlib import Path

from evolve.errors import UsageError

GUESS = "guess"
"""The `encoding` value that accepts the detected encoding, even if the text looks garbled."""
# Given a free choice, a detector reads a short Windows-1252 file as Hebrew or Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
_GARBLED = re.compile(
    r"(?<![A-Za-z])(?=[¡-ÿ]?[À-ÿ])[¡-ª¬-º¼-ÿ]{2,}(?![A-Za-z])|[À-ÿ]{4}"  # GBK, cp1251 and the like
    r"|[\u201aƒ].[\u201aƒ]"  # Shift JIS
    r"|[ÂÃ][¡-¿]|â€|ðŸ"  # UTF-8
)
"""Matches text in UTF-8 or another script's encoding that was misread as Windows-1252."""


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    """Read a text file in `encoding`, or by default in Unicode or Windows-1252, as Excel saves.

    More than `max_bytes` is refused, and is never read or unpacked.
    """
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
    name, errors = encoding, "replace" if encoding == GUESS else "strict"
    if name in (None, GUESS):
        found = chardet.detect(raw, max_bytes=len(raw) or 1, include_encodings=_ENCODINGS)
        name = found["encoding"]
    try:
        text = raw.decode(name or "utf-8", errors)
        if not encoding and name == "Windows-1252" and _GARBLED.search(text):
            raw.decode("utf-8")  # raises, at the first byte that is in doubt
    except UnicodeDecodeError as error:
        line = 1 + raw[: error.start].decode(error.encoding, "replace").count("\n")
        raise UsageError(
            f"{path}, line {line}: this is not {encoding or 'UTF-8'} text. Mend that line, or save "
            "the file as UTF-8. A search can also be told its tables' encoding, as in --set "
            "data.encoding=gbk or cp1251."
        ) from None
    return text.removeprefix("\ufeff")
