"""Stores a journal in a bucket as segments: gzipped byte ranges that are never changed.

Each controller has its own term number and uploads from byte 0, and only the latest term is read.
So one that is wrongly presumed dead does no harm, and no write needs a precondition.
"""

from __future__ import annotations

import gzip
import os
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from evolve.blobs.gcs import Prefix
from evolve.errors import RunError

_FAN = 16
_READERS = 8


class Segment(NamedTuple):
    term: int
    end: int
    start: int

    @property
    def name(self) -> str:
        return f"{self.term:04}-{self.start:012}-{self.end:012}.gz"


def list_segments(prefix: Prefix) -> list[Segment]:
    """List the journal segments under a bucket prefix, with the latest last."""
    matches = (re.fullmatch(r"(\d+)-(\d+)-(\d+)\.gz", name) for name in prefix.names())
    segments = (Segment(int(m[1]), int(m[3]), int(m[2])) for m in matches if m)
    return sorted(segment for segment in segments if segment.start < segment.end)


def read_segments(prefix: Prefix, segments: list[Segment]) -> bytes:
    """Download and join the latest journal's segments. Raises RunError if one is lost or bad."""
    if not segments:
        return b""
    chain = [segments[-1]]
    by_end = {s.end: s for s in reversed(segments) if s.term == chain[0].term}
    while start := chain[0].start:
        if start not in by_end:
            raise _damaged(prefix, f"the segment that ends at byte {start} is missing")
        chain.insert(0, by_end[start])

    def read(segment: Segment) -> bytes:
        try:
            content = gzip.decompress(prefix.read(segment.name))
        except (gzip.BadGzipFile, EOFError, zlib.error):
            content = b""
        if len(content) != segment.end - segment.start:
            raise _damaged(prefix, f"{segment.name} is corrupt")
        return content

    with ThreadPoolExecutor(_READERS) as readers:
        return b"".join(readers.map(read, chain))


def _damaged(prefix: Prefix, cause: str) -> RunError:
    return RunError(
        f"The record in {prefix} is damaged: {cause}. Restore it, or resume the run from its "
        "folder, which mirrors the record afresh."
    )


class SegmentWriter:
    """Uploads a growing journal to a bucket, one new segment at a time."""

    def __init__(self, term: int, descriptor: int) -> None:
        self._term = term
        self._descriptor = descriptor
        self._ends = [0]

    def upload(self, prefix: Prefix) -> None:
        """Upload the journal's new complete lines, if any. It may be retried after a BlobError."""
        if os.fstat(self._descriptor).st_size <= self._ends[-1]:
            return
        # Every 16th segment spans 16, every 256th spans 256, and so on, so that a reader of a run
        # of weeks fetches dozens of segments and not tens of thousands.
        span = 1
        while len(self._ends) % (span * _FAN) == 0:
            span *= _FAN
        start = self._ends[-span]
        with open(self._descriptor, "rb", closefd=False) as journal:
            journal.seek(start)
            content = journal.read()
        content = content[: content.rfind(b"\n") + 1]
        segment = Segment(self._term, start + len(content), start)
        if segment.end > self._ends[-1]:
            prefix.write(segment.name, gzip.compress(content, compresslevel=1))
            self._ends.append(segment.end)
