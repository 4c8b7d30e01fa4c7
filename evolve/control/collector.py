"""Deletes unneeded blobs in the background, so that the search does not wait for it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from evolve.blobs import BlobStore
from evolve.core.job import IMPORTED, BlobError
from evolve.record.mirror import Mirror

_log = logging.getLogger("evolve")


class BlobCollector:
    """Deletes blobs on a background thread. Any that it misses are deleted by the next `sweep`."""

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "evolve-collector")
        self._when_safe: Callable[[Callable[[], object]], object] = lambda action: action()
        self._closing = self._failing = False
        self.spared: Collection[str] = ()
        """The names of blobs that are never deleted, since a copy of the run may need them."""

    def wait_for(self, mirror: Mirror) -> None:
        """Delay all later deletions until the bucket's copy of the record no longer needs them."""
        self._when_safe = mirror.after_upload

    def delete(self, names: Collection[str]) -> None:
        """Delete blobs that the record, as already written, no longer points to."""
        if names := [name for name in names if name not in self.spared]:
            self._when_safe(lambda: self._thread.submit(self._delete, names))

    def sweep(self, referenced: Collection[str]) -> None:
        """Delete all unreferenced blobs but imported ones. No worker may be running."""
        try:
            own = (name for name in self._store.names() if not name.startswith(IMPORTED))
            self.delete([name for name in own if name not in referenced])
        except (BlobError, OSError) as error:
            _log.warning("Could not list the blobs to delete those not needed: %s", error)

    def close(self) -> None:
        """Wait for the pending deletions to finish."""
        self._closing = True
        self._thread.shutdown()

    def _delete(self, names: Collection[str]) -> None:
        if self._closing and self._failing:  # a store that is down is not waited for again
            return
        try:
            for name in names:
                self._store.delete(name)
            self._failing = False
        except (BlobError, OSError) as error:
            self._failing = True
            _log.warning("Could not delete a blob that is no longer needed: %s", error)
