"""Keeps one copy of each blob that trials share, such as a frozen base, for as long as needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from evolve.core.job import SHARED, Blob
from evolve.core.trial import Trial


class SharedBlobs:
    """Counts references to each shared blob, from stored trials and from running jobs.

    The counts follow from the record, so a resumed run works them out again.
    """

    def __init__(self, stored: Iterable[Trial]) -> None:
        self._holders: Counter[str] = Counter()
        self._by_checksum: dict[str, Blob] = {}
        self._offered: dict[int, list[Blob]] = {}
        for trial in stored:
            self.hold(trial.blobs)

    def offer(self, trial: int) -> dict[str, Blob]:
        """Return the blobs that a job need not store again, and hold them until its trial ends."""
        self._offered.setdefault(trial, []).extend(self._by_checksum.values())
        self._holders.update(blob.name for blob in self._by_checksum.values())
        return dict(self._by_checksum)

    def without_copies(self, blobs: Mapping[str, Blob]) -> dict[str, Blob]:
        """Swap each shared blob for an equal one that another trial has stored in the meantime."""
        known = self._by_checksum
        return {**blobs, **{name: known.get(b.sha256, b) for name, b in _shared(blobs).items()}}

    def hold(self, blobs: Mapping[str, Blob]) -> None:
        """Count a stored trial as a holder of its shared blobs."""
        for blob in _shared(blobs).values():
            self._holders[blob.name] += 1
            self._by_checksum[blob.sha256] = blob

    def release(self, finished: int, freed: Iterable[Trial]) -> list[Blob]:
        """Drop the references of a finished job and of `freed` trials, and return those blobs."""
        blobs = self._offered.pop(finished, [])
        blobs += [blob for trial in freed for blob in _shared(trial.blobs).values()]
        self._holders -= Counter(blob.name for blob in blobs)
        self._by_checksum = {key: b for key, b in self._by_checksum.items() if self.holds(b)}
        return blobs

    def holds(self, blob: Blob) -> bool:
        """Whether the blob is shared and still needed."""
        return blob.name in self._holders


def _shared(blobs: Mapping[str, Blob]) -> dict[str, Blob]:
    return {name: blob for name, blob in blobs.items() if name.startswith(SHARED)}
