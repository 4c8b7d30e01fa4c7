"""The offline W&B runs of a script or function, which lie in its trial's folder."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

FOLDERS = ("wandb", "wandb-files")
"""Where the client writes, and where `discard` keeps what the script saved there."""
NOT_INHERITED = ("WANDB_SERVICE", "WANDB_RESUME", "WANDB_DISABLED")
_RUNS = "wandb/offline-run-*"
_BLOCK = 32768
_HEADER = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


def environment(
    trial: int, folder: Path, scratch: Path, config: Mapping[str, Any]
) -> dict[str, str]:
    """What W&B's agent sets for a run. The file that holds the config is written to `scratch`."""
    swept = scratch / "config.yaml"
    # ASCII only, since the client reads it in the locale's encoding.
    swept.write_text(yaml.safe_dump({name: {"value": value} for name, value in config.items()}))
    return {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DIR": str(folder),
        "WANDB_RUN_ID": f"trial-{trial}-{os.urandom(4).hex()}",
        "WANDB_SWEEP_ID": "evolve",  # some scripts read wandb.config only within a sweep
        "WANDB_SWEEP_PARAM_PATH": str(swept),
    }


def logged(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each `log` and `summary` in the runs, for a script that could not be listened to."""
    for path in sorted(folder.glob(f"{_RUNS}/run-*.wandb")):
        record_type = importlib.import_module("wandb.proto.wandb_internal_pb2").Record
        for raw in _records(path.read_bytes()):
            record = record_type.FromString(raw)
            for kind, items in (("log", record.history.item), ("summary", record.summary.update)):
                values = {
                    ".".join(i.nested_key or [i.key]): json.loads(i.value_json) for i in items
                }
                if values:
                    yield kind, {name: v for name, v in values.items() if not name.startswith("_")}


def _records(content: bytes) -> Iterator[bytes]:
    """The file is a header and then LevelDB's log format, in which records span blocks."""
    position, pieces = _HEADER.size, b""
    while position + _HEADER.size <= len(content):
        if (room := -position % _BLOCK) and room < _HEADER.size:
            position += room
            continue
        _, length, kind = _HEADER.unpack_from(content, position)
        position += _HEADER.size + length
        pieces += content[position - length : position]
        if kind in (_WHOLE, _LAST) and position <= len(content):
            yield pieces
            pieces = b""


def discard(folder: Path) -> None:
    """Keep only the runs' files, so that `wandb sync` cannot make a second run of the trial."""
    for run in sorted(folder.glob(_RUNS)):
        with suppress(OSError):
            shutil.copytree(run / "files", folder / FOLDERS[1], dirs_exist_ok=True)
    shutil.rmtree(folder / FOLDERS[0], ignore_errors=True)
