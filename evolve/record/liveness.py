"""Whether a controller is running a search now."""

from __future__ import annotations

from evolve.blobs.gcs import Prefix
from evolve.files.lock import is_held
from evolve.record.folder import RunFolder
from evolve.record.heartbeat import _claims, _read


def is_locked(folder: RunFolder) -> bool:
    """Whether a controller holds the folder. It writes nothing, and readers never conflict."""
    return is_held(folder.path / ".lock")


def has_heartbeat(run: Prefix) -> bool:
    """Whether the last controller of a run in a bucket has yet to be taken for dead."""
    with run.explained() as run:
        beats = [_read(run, name) for _, name in _claims(run)[-1:]]
    return any(beat and beat.remaining() > 0 for beat in beats)
