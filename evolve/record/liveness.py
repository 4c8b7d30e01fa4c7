"""Checks whether a run in a bucket has a live controller."""

from __future__ import annotations

from evolve.blobs.gcs import Prefix
from evolve.record.heartbeat import _claims, _read


def has_heartbeat(run: Prefix) -> bool:
    """Return whether the latest controller of a run in a bucket has an unexpired heartbeat."""
    with run.explained() as run:
        beats = [_read(run, name) for _, name in _claims(run)[-1:]]
    return any(beat and beat.remaining() > 0 for beat in beats)
