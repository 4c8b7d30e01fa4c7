"""The version of the user's code that each trial runs, and what has changed since the last."""

from __future__ import annotations

import hashlib
import inspect
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from evolve.core.tensors import TensorSpace
from evolve.files.sources import is_users, source_files
from evolve.record.study import Record
from evolve.reporting.text import printable
from evolve.sweeps.folder import files_named
from evolve.workflows.plan import Plan

_MOST_NAMED = 10


class CodeVersions:
    """Keeps the record's `code`: a digest of each file, as of the last trial that started."""

    def __init__(self, plan: Plan, record: Record) -> None:
        self._plan, self._record = plan, record
        self._known: dict[str, str] = record.fact("code") or {}
        self._read: dict[Path, tuple[tuple[int, int], str]] = {}
        # A script is read again for each trial, unless the workers have a copy of its folder.
        settings = plan.settings
        copied = settings.executor == "ray" and settings.ray.ship
        self._read_each_time = bool(settings.sweep.command) and not copied
        self._paths: dict[str, Path] = {}
        self._version: str | None = None

    def current(self) -> str | None:
        """The version for a trial that starts now. None if it runs no code of the user's."""
        watched = self._paths if self._read_each_time else {}
        if watched and self._changed({name: self._digest(path) for name, path in watched.items()}):
            self.update()
        return self._version

    def update(self) -> None:
        """Read the code, and say which files differ from the record's."""
        # A new file is no change: it may be a trial's output, and runs only if an old one says so.
        self._paths = dict(_files(self._plan))
        now = {name: self._digest(path) for name, path in self._paths.items()}
        now |= _without_a_file(self._plan)
        changed, before = self._changed(now), _version(self._known)
        if now and (changed or not self._known):
            self._known = now
            self._record.set_fact("code", now)
        self._version = _version(self._known)
        if now and changed:
            names = ", ".join(changed[:_MOST_NAMED]) + ", ..." * (len(changed) > _MOST_NAMED)
            logging.getLogger("evolve").warning(
                "The code has changed: %s. Trials from here on record the version %s, and are "
                "ranked with those of %s. If their scores are not comparable, start a new run.",
                *(printable(names), self._version, before),
            )

    def _changed(self, now: dict[str, str]) -> list[str]:
        return [name for name, digest in self._known.items() if now.get(name) != digest]

    def _digest(self, path: Path) -> str:
        try:
            status = path.stat()
            stamp = status.st_mtime_ns, status.st_size
            if path not in self._read or self._read[path][0] != stamp:
                self._read[path] = stamp, _hash(path.read_bytes())
        except OSError:
            return "unreadable"
        return self._read[path][1]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _version(digests: dict[str, str]) -> str | None:
    return _hash(json.dumps(digests, sort_keys=True).encode())[:8] if digests else None


def _files(plan: Plan) -> Iterator[tuple[str, Path]]:
    """Each file under its name from its folder, so that code that has moved has not changed."""
    sweep = plan.settings.sweep
    if sweep.folder:
        root = Path(sweep.folder)
        for path in (*files_named(sweep, root), *source_files(root)):
            yield os.path.relpath(path, root), path
        return
    for module, file in _modules(plan):
        if is_users(module, file):
            for path in source_files(Path(file).parent):
                yield os.path.relpath(path, Path(file).parent), path


def _modules(plan: Plan) -> Iterator[tuple[str, str]]:
    """The name and file of the modules that hold the space, trainer, build and loss."""
    space = plan.workload.space
    own = [space.builder, space.loss] if isinstance(space, TensorSpace) else []
    for part in (type(space), *map(_code_of, [plan.trainer, *own])):
        name = part.partition(":")[0] if isinstance(part, str) else inspect.getmodule(part)
        if isinstance(name, str):  # only workers import it
            stem = name.replace(".", os.sep)
            ends = (".py", f"{os.sep}__init__.py")
            paths = (os.path.abspath(Path(p, stem + e)) for p in (*sys.path, ".") for e in ends)
            yield name, next(filter(os.path.isfile, paths), "")
        elif name is not None:
            yield name.__name__, getattr(name, "__file__", None) or ""


def _without_a_file(plan: Plan) -> dict[str, str]:
    """A notebook's function has only its source."""
    function = _code_of(plan.trainer)
    if inspect.isfunction(function) and not function.__globals__.get("__file__"):
        with suppress(OSError):
            return {f"{function.__name__}()": _hash(inspect.getsource(function).encode())}
    return {}


def _code_of(trainer: Any) -> Any:
    """The function within a swept function's trainer, and within a partial."""
    function = getattr(trainer, "function", None) or trainer
    return getattr(function, "func", function)
