"""Sets up, reads and removes the offline W&B runs in a trial's folder."""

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
"""The folder that the W&B client writes, and the one where `discard` keeps its saved files."""
NOT_INHERITED = ("WANDB_SERVICE", "WANDB_RESUME", "WANDB_DISABLED")
_RUNS = "wandb/offline-run-*"
_BLOCK = 32768
_HEADER = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


def environment(
    trial: int, folder: Path, scratch: Path, config: Mapping[str, Any], sweep: SweepSettings
) -> dict[str, str]:
    """Write the config to `scratch`, and return the variables that W&B's agent would set."""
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
        "WANDB_NAME": os.environ.get("WANDB_NAME", run_id),  # offline runs get no generated name
        "WANDB_SWEEP_ID": "evolve",  # some scripts read wandb.config only within a sweep
        "WANDB_SWEEP_PARAM_PATH": str(swept),
        **{name: value for name, value in named.items() if value},
    }


def logged(folder: Path, trial: int) -> Iterator[tuple[str, Any, str]]:
    """Yield messages read from a trial's offline W&B files, if none could be intercepted."""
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
    """Yield the records of a `.wandb` file, which is a header and then a LevelDB log."""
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
    """Delete a trial's offline W&B runs but keep their files, so `wandb sync` adds no copy."""
    for run in sorted(folder.glob(_RUNS)):
        with suppress(OSError):
            shutil.copytree(run / "files", folder / FOLDERS[1], dirs_exist_ok=True)
    shutil.rmtree(folder / FOLDERS[0], ignore_errors=True)
