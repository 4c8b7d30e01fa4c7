"""Downloads the record of a run from its bucket into a local folder."""

from __future__ import annotations

from evolve.blobs.gcs import MissingError, Prefix
from evolve.errors import UsageError
from evolve.files.atomic import write_atomically
from evolve.files.cache import cache_folder
from evolve.record.folder import MARKER, RunFolder, check_format
from evolve.record.segments import list_segments, read_segments


def fetch_journal(run: Prefix) -> bytes:
    """Download a run's journal from its bucket. Raises UsageError if there is no run."""
    with run.explained() as run:
        try:
            check_format(run.read(MARKER), run / MARKER, run)
        except MissingError:
            raise _no_run(run) from None
        if journal := read_segments(run / "record", list_segments(run / "record")):
            return journal
        raise _no_run(run)


def _no_run(place: Prefix) -> UsageError:
    folders = [name[:-1] for name in place.names() if name.endswith("/")]
    runs = [str(place / name) for name in folders[-5:] if MARKER in (place / name).names()]
    hint = "Give gs://BUCKET/PREFIX/RUN_ID, as the search printed it when it started."
    if runs:
        hint = "The latest runs under it:\n  " + "\n  ".join(runs)
    return UsageError(f"There is no run in {place}. {hint}")


def cached_copy(run: Prefix) -> RunFolder:
    """Download a run's record into this machine's cache, and return that folder for reading."""
    journal = fetch_journal(run)
    folder = RunFolder(cache_folder().joinpath("runs", run.bucket, *run.parts))
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        if not folder.holds_run():
            folder.mark()
        write_atomically(folder.journal, journal)
    except OSError as error:
        raise UsageError(
            f"Cannot keep a copy of the record in {folder.path}: {error.strerror}. "
            "Set EVOLVE_CACHE to a folder that can be written."
        ) from None
    return folder


def catch_up(folder: RunFolder, mirrored: bytes, run: Prefix) -> bool:
    """Update a locked folder's journal from the `mirrored` one, and return whether it grew."""
    local = folder.journal.read_bytes()
    if local.startswith(mirrored):
        return False
    if not mirrored.startswith(local[: local.rfind(b"\n") + 1]):
        raise UsageError(
            f"{folder.path} and {run} hold different records: it is another run, or this one has "
            f"been continued elsewhere. Resume it in a new folder: evolve resume {run} --out DIR"
        )
    write_atomically(folder.journal, mirrored)
    return True
