"""Keeping a run and its copies, which share a blob folder, from deleting each other's weights."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from evolve.blobs import BlobStore, FolderStore
from evolve.core.history import History
from evolve.core.job import IMPORTED
from evolve.record.study import Record


def folder_identity(folder: Path) -> int:
    """Return the folder's inode number, which survives a move on its disk but not a copy."""
    return folder.stat().st_ino


def own_store(store: BlobStore, record: Record, folder: Path) -> BlobStore:
    """Return a store that only the run in `folder` writes to and deletes from.

    A folder under `--blobs` is not copied with its run. So unless it was made for this very run
    folder, the run's blobs are linked into a new one beside it, which the record then names.
    """
    if not isinstance(store, FolderStore) or not _is_outside_run(record):
        return store
    identity = folder_identity(folder)
    if (record.fact("store") or {}).get("owner") == identity:
        return store
    own = FolderStore(store.root.with_name(f"{record.header['id']}-{secrets.token_hex(4)}"))
    own.check()
    used = {b.name for t in record.trials() for b in (*t.blobs.values(), t.checkpoint) if b}
    for name in store.names():
        if name in used or name.startswith(IMPORTED):
            try:
                os.link(store.root / name, own.root / name)
            except OSError:  # not every file system has hard links
                own.write(name, store.read(name))
    record.set_fact("store", {"name": own.root.name, "owner": identity})
    return own


def spare_for_copies(store: BlobStore, record: Record, history: History) -> set[str]:
    """Record and return the blobs of each front with which the run has stopped so far.

    A copy that was made while the run stood still lists them, and the run cannot know of it.
    """
    if not isinstance(store, FolderStore) or not _is_outside_run(record):
        return set()
    before = set(record.fact("spared") or ())
    spared = before | {blob.name for trial in history.front for blob in trial.blobs.values()}
    if spared != before:
        record.set_fact("spared", sorted(spared))
    return spared


def _is_outside_run(record: Record) -> bool:
    return record.fact("settings")["blobs"] is not None
