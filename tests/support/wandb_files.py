"""Reading back what W&B writes when it is offline."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

_HEADER = 7
_BLOCK = 32768
_WHOLE, _LAST = 1, 4


def _records(path):
    """The file is a header and then LevelDB's log format."""
    content, at, parts = path.read_bytes(), _HEADER, b""
    while at + _HEADER <= len(content):
        if (room := -at % _BLOCK) and room < _HEADER:
            at += room
            continue
        size, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        parts += content[at + _HEADER : at + _HEADER + size]
        at += _HEADER + size
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(parts)
            parts = b""


def _values(items):
    values = {}
    for item in items:
        *outer, last = item.nested_key or [item.key]
        inner = values
        for key in outer:
            inner = inner.setdefault(key, {})
        inner[last] = json.loads(item.value_json)
    return values


@dataclass
class Logged:
    """One W&B run, with its sessions joined as syncing them would."""

    run: object = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    exit_code: int | None = None
    folders: list = field(default_factory=list)

    def curve(self, name):
        return [point[name] for point in self.history if name in point]

    def table(self, name):
        """The rows of a table's last version."""
        path = self.curve(name)[-1]["path"]
        file = next(f for folder in self.folders if (f := folder / "files" / path).exists())
        table = json.loads(file.read_bytes())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def offline_runs(folder):
    """The runs under `folder`/wandb, by id."""
    runs = {}
    for path in sorted(Path(folder).glob("wandb/offline-run-*/run-*.wandb")):
        logged = runs.setdefault(path.stem.removeprefix("run-"), Logged())
        logged.folders.append(path.parent)
        for record in _records(path):
            match record.WhichOneof("record_type"):
                case "run":
                    logged.run = record.run
                    logged.config |= _values(record.run.config.update)
                case "config":
                    logged.config |= _values(record.config.update)
                case "summary":
                    logged.summary |= _values(record.summary.update)
                case "history":
                    logged.history.append(_values(record.history.item))
                case "exit":
                    logged.exit_code = record.exit.exit_code
        logged.config.pop("_wandb", None)
    return runs
