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

from evolve.sweeps.config import SweepSettings
from evolve.sweeps.inside.evolve_channel import scalars
from evolve.sweeps.inside.evolve_wandb import RUN_DIR, RUN_ID

FOLDERS = ("wandb", "wandb-files")
"""Where the client writes, and where `discard` keeps what the script saved there."""
NOT_INHERITED = ("WANDB_SERVICE", "WANDB_RESUME", "WANDB_DISABLED")
_RUNS = "wandb/offline-run-*"
_BLOCK = 32768
_HEADER = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


def environment(
    trial: int, folder: Path, scratch: Path, config: Mapping[str, Any], sweep: SweepSettings
) -> dict[str, str]:
    """What W&B's agent sets for a run. The file that holds the config is written to `scratch`."""
    swept = scratch / "config.yaml"
    # ASCII only, since the client reads it in the locale's encoding.
    swept.write_text(yaml.safe_dump({name: {"value": value} for name, value in config.items()}))
    run_id = f"trial-{trial}-{os.urandom(4).hex()}"
    named = {"WANDB_PROJECT": sweep.project, "WANDB_ENTITY": sweep.entity}
    return {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **dict.fromkeys(("WANDB_DIR", RUN_DIR), str(folder)),
        **dict.fromkeys(("WANDB_RUN_ID", RUN_ID), run_id),
        "WANDB_NAME": os.environ.get("WANDB_NAME", run_id),  # offline, the client makes none up
        "WANDB_SWEEP_ID": "evolve",  # some scripts read wandb.config only within a sweep
        "WANDB_SWEEP_PARAM_PATH": str(swept),
        **{name: value for name, value in named.items() if value},
    }


def logged(folder: Path, trial: int) -> Iterator[tuple[str, Any, str]]:
    """The messages that the runs would have sent, for a script that could not be listened to."""
    for path in sorted(folder.glob(f"{_RUNS}/run-*.wandb"), key=os.path.getmtime):
        record_type = importlib.import_module("wandb.proto.wandb_internal_pb2").Record
        key, opened = str(path), False
        for raw in _records(path.read_bytes()):
            record = record_type.FromString(raw)
            if record.HasField("run") and not opened:
                opened = True
                yield "open", _facts(record.run, trial), key
            if record.HasField("exit"):
                yield "finish", record.exit.exit_code, key
            if kinds := [field.name for field, _ in record.metric.summary.ListFields()]:
                yield "define", {record.metric.name or record.metric.glob_name: kinds}, key
            for kind, items in (("log", record.history.item), ("summary", record.summary.update)):
                values = {
                    ".".join(i.nested_key or [i.key]): json.loads(i.value_json) for i in items
                }
                if values := scalars({n: v for n, v in values.items() if not n.startswith("_")}):
                    yield kind, values, key
        yield "finish", 0, key


def _facts(run: Any, trial: int) -> dict[str, Any]:
    renamed = run.display_name != os.environ.get("WANDB_NAME", run.run_id)
    return {
        "id": run.run_id,
        "outside": not run.run_id.startswith(f"trial-{trial}-"),
        "labelled": bool(renamed or run.run_group or run.job_type),
        "depth": 1,
        **dict.fromkeys(("disabled", "reopened", "in_child"), False),
    }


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
