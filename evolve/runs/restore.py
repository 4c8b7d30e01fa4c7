"""Recreates a run's folder from its copy in a bucket, so that it can be resumed."""

from __future__ import annotations

from pathlib import Path

from evolve.blobs import is_url
from evolve.blobs.gcs import Prefix
from evolve.errors import UsageError
from evolve.files.atomic import write_atomically
from evolve.record.folder import RunFolder
from evolve.record.heartbeat import await_silence
from evolve.record.remote import catch_up
from evolve.runs.run import Run


def restore(url: str, out: str | None) -> Path:
    """Bring `out`, by default runs/RUN_ID, up to date with the run at `url`, and return it."""
    if is_url(out):
        raise UsageError(f"--out must be a folder on this machine, not {out}.")
    prefix = Prefix.parse(url)
    with prefix.explained() as hurried:
        await_silence(hurried)
    run = Run(url)
    home = Prefix.parse(run.settings.blobs or url) / run.id
    if str(home) != str(prefix):
        raise UsageError(
            f"{prefix} is a copy, which can be read but not resumed. Resume {home}, or start a "
            f"new run with --start-from {prefix}"
        )
    journal = RunFolder(run.folder).journal.read_bytes()
    folder = RunFolder(out or Path("runs", run.id))
    with folder.locked():
        if folder.holds_run():
            catch_up(folder, journal, prefix)
        else:
            folder.stamp()
            write_atomically(folder.journal, journal)
    return folder.path
