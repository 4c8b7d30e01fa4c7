"""Users' requests to a controller. Each is a file, which stays until it is carried out."""

from __future__ import annotations

import json
import logging
import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evolve.errors import UsageError
from evolve.files.atomic import write_atomically
from evolve.record.folder import RunFolder


@dataclass(frozen=True)
class Enqueue:
    genome: dict[str, Any]


@dataclass(frozen=True)
class StopTrial:
    trial: int


@dataclass(frozen=True)
class StopRun:
    pass


Request = Enqueue | StopTrial | StopRun
_KINDS = {Enqueue: "enqueue", StopTrial: "stop-trial", StopRun: "stop-run"}


class Requests:
    """A run's folder of pending requests. Anyone may add one; only the controller removes them."""

    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.requests
        self._read: dict[str, Request | None] = {}

    def add(self, request: Request) -> None:
        content = json.dumps({"kind": _KINDS[type(request)], **vars(request)})
        name = f"{time.time_ns()}-{secrets.token_hex(4)}.json"
        try:
            self._path.mkdir(exist_ok=True)
            write_atomically(self._path / name, content.encode())
        except OSError as error:
            raise UsageError(
                f"Cannot write to {self._path}: {error.strerror}. Ask as the run's owner."
            ) from None

    def waiting(self) -> dict[str, Request]:
        """Return the pending requests by id, oldest first."""
        try:
            names = sorted(name for name in os.listdir(self._path) if name.endswith(".json"))
        except FileNotFoundError:
            return {}
        self._read = {n: self._read[n] if n in self._read else self._parse(n) for n in names}
        return {name: request for name, request in self._read.items() if request is not None}

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)

    def _parse(self, name: str) -> Request | None:
        with suppress(ValueError, OSError):
            match json.loads((self._path / name).read_bytes()):
                case {"kind": "enqueue", "genome": dict(genome)}:
                    return Enqueue(genome)
                case {"kind": "stop-trial", "trial": int(trial)}:
                    return StopTrial(trial)
                case {"kind": "stop-run"}:
                    return StopRun()
        if (self._path / name).exists():
            logging.getLogger("evolve").warning("%s is no request. Delete it.", self._path / name)
        return None
