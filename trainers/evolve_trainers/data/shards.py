"""Sorting a data set's Parquet or Arrow files into splits, on disk or on the Hugging Face Hub."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath

from evolve.errors import UsageError
from evolve.files.atomic import write_atomically
from evolve.settings.data import DataSettings
from evolve_trainers.data.cache import cached
from evolve_trainers.data.images import Source
from evolve_trainers.data.tree import Split, split_in, walk

_log = logging.getLogger("evolve")
HUB = "hf://"
SUFFIXES = (".parquet", ".pq", ".arrow")
_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/convert/parquet|[^/]+))?/?(.*)")


def find_shards(path: Path) -> list[Path]:
    """List the Parquet or Arrow files that `path` is or holds."""
    if path.is_file():
        return [path] if path.name.lower().endswith(SUFFIXES) else []
    files = map(Path, walk(path, lambda file: file.lower().endswith(SUFFIXES)))
    # Hugging Face leaves the results of `map` and `shuffle` beside the data.
    return [file for file in files if not re.fullmatch(r"cache-\w+\.arrow", file.name)]


def read_local(path: Path, shards: list[Path], options: DataSettings, test: bool) -> Source | None:
    from evolve_trainers.data.arrow import read_shards

    root = path.parent if path.is_file() else path
    names = [shard.relative_to(root).as_posix() for shard in shards]
    splits: dict[Split, list[str]] = (
        {"train": names} if path.is_file() else _by_split(names, str(path))
    )
    files = {split: [root / name for name in some] for split, some in splits.items()}
    return read_shards(path.name, root, files, options, test)


def read_hub(address: str, options: DataSettings, test: bool) -> Source | None:
    """Download the shards of the splits that are needed, into Hugging Face's own cache."""
    import huggingface_hub

    from evolve_trainers.data.arrow import read_shards

    if not (match := _ADDRESS.fullmatch(address.rstrip("/"))):
        raise UsageError(f"Write {address} as hf://datasets/OWNER/NAME[@REVISION][/FOLDER].")
    name, revision, folder = match.groups()
    try:
        inside = [one for one in _hub_files(name, revision) if PurePath(one).is_relative_to(folder)]
        if not (names := sorted(one for one in inside if one.endswith(SUFFIXES))):
            raise UsageError(
                f"{address} has no Parquet files. The Hub's own conversion may: give "
                f"hf://datasets/{name}@refs/convert/parquet"
            )
        splits = _by_split(names, address)
        unread = "valid" if test else "test"
        needed = [one for split, some in splits.items() if split != unread for one in some]
        root = Path(
            huggingface_hub.snapshot_download(
                name, repo_type="dataset", revision=revision, allow_patterns=needed
            )
        )
    except UsageError:
        raise
    except Exception as error:  # its errors differ from one HTTP library to the next
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"Could not download {address} ({reason}). Check the name, log in with `hf auth "
            "login` if it is private, or give a folder of its Parquet files as --dataset PATH."
        ) from None
    files = {split: [root / one for one in some] for split, some in splits.items()}
    return read_shards(name, root, files, options, test)


def _hub_files(name: str, revision: str | None) -> list[str]:
    """List a repository's files. The answer is cached, for when the Hub is out of reach."""
    import huggingface_hub

    kept = cached((HUB, name, revision), ".json")
    try:
        files = huggingface_hub.list_repo_files(name, repo_type="dataset", revision=revision)
    except Exception:
        if not kept.exists():
            raise
        return list(json.loads(kept.read_bytes()))
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(kept, json.dumps(files).encode())
    return files


def _by_split(names: Iterable[str], where: str) -> dict[Split, list[str]]:
    """Sort file names by the split that they mention. By default, unmarked files are training."""
    found: dict[Split | None, list[str]] = {}
    for name in names:
        split = next(filter(None, map(split_in, reversed(PurePath(name).parts))), None)
        found.setdefault(split, []).append(name)
    unnamed = found.pop(None, [])
    splits = {split: some for split, some in found.items() if split is not None}
    if not splits.setdefault("train", unnamed):
        raise UsageError(f"{where} has no training split. Name its files like train-0.parquet.")
    if unnamed and splits["train"] is not unnamed:
        _log.warning(
            "Leaving out %s, which is not named train, val or test.", ", ".join(unnamed[:5])
        )
    for some in splits.values():
        first, *others = sorted({PurePath(name).parent.as_posix() for name in some})
        if others:
            raise UsageError(
                f"{where} holds more than one data set, in {first} and {others[0]}. Add the "
                "folder of one to --dataset."
            )
    return splits
