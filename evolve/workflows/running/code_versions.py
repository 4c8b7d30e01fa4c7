"""Tracks which version of the user's code each trial runs, and reports changes to it."""

from __future__ import annotations

import ast
import hashlib
import inspect
import json
import logging
import os
import sys
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from evolve.control.ledger import Ledger
from evolve.core.tensors import TargetFirst, TensorSpace
from evolve.errors import UsageError
from evolve.files.secrets import without_secrets
from evolve.files.sources import is_users, source_files
from evolve.record.study import Record
from evolve.reporting.text import printable
from evolve.sweeps.folder import files_named
from evolve.sweeps.space import SweepSpace
from evolve.sweeps.variables import bound_values, code_used
from evolve.workflows.planning.plan import Plan

_MOST_NAMED = 10
_REWRITES = 3
"""A file that changes this many times, and with most trials, is taken for output, not code."""
_PARSING = threading.Lock()
"""Python 3.11's parser fails if two threads use it at once."""


class OutdatedRetrainingError(UsageError):
    """A retraining cannot go on, since its earlier trials ran other code."""


class CodeVersions:
    """Records a hash of each of the user's code files, and marks trials outdated if one changes."""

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
        self._started = 0
        self._outputs: set[str] = set()
        self._rewritten: Counter[str] = Counter()

    def watch(self, ledger: Ledger) -> None:
        """Report code changes since the run last ran, and tell `ledger` of any later ones."""
        self._ledger, space = ledger, self._plan.problem.space
        if len(ledger.history):  # the first release passed the outputs first to every function
            self._known = dict.fromkeys(_argument_orders(self._plan), "") | self._known
        self._update()
        ranked = (trial for trial in ledger.history.complete if trial.ranked)
        if any(space.valid(t.genome) and space.contradicts(t.genome, t.metrics) for t in ranked):
            self._announce(f"The scores in {self._plan.settings.space} have changed.")

    def current(self) -> str | None:
        """Return the version for a trial that starts now, or None if it runs no user's code."""
        self._started += 1
        if self._read_each_time and self._changed(self._digests()):
            self._update()
        return self._version

    def _digests(self) -> dict[str, str]:
        files = {name: self._digest(path) for name, path in self._paths.items()}
        plan = self._plan
        files |= _without_a_file(plan) | _swept_function(plan)
        return files | _variables(plan) | _argument_orders(plan)

    def _update(self) -> None:
        """Read the code again, and record it if it differs from the record's."""
        # A new file is no change: it may be a trial's output, and runs only if an old file changes.
        self._paths = dict(_files(self._plan))
        now = self._digests()
        changed = self._changed(now)
        self._rewritten.update(changed)
        if now and changed:  # before the digests are recorded, so that a crash cannot hide it
            names = ", ".join(changed[:_MOST_NAMED]) + ", ..." * (len(changed) > _MOST_NAMED)
            self._announce(f"The code has changed: {names}.")
        if now and (changed or not self._known):
            self._known = now
            self._record.set_fact("code", now)
        self._version = _version(self._known)

    def _announce(self, change: str) -> None:
        settings = self._plan.settings
        if not settings.remeasure:
            change += " Old and new trials are ranked together."
        elif settings.retrain.sources and len(self._ledger.history):
            # Only a retraining that has not begun to work is started again unasked.
            raise (UsageError if self._started else OutdatedRetrainingError)(
                f"{printable(change)} A retraining cannot average old and new scores. Run evolve "
                "retrain again, with no --out or a new one. If the change leaves scores "
                "comparable, give --set remeasure=false."
            )
        elif count := self._ledger.outdate():
            change += (
                f" The {count} trial(s) so far now only guide the search, and their front is "
                "measured again. If the change leaves scores comparable, resume with "
                "--set remeasure=false."
            )
        logging.getLogger("evolve").warning("%s", printable(change))

    def _changed(self, now: dict[str, str]) -> list[str]:
        often = max(_REWRITES, self._started / 2)
        self._outputs |= {name for name, count in self._rewritten.items() if count >= often}
        code = (name for name in self._known if name not in self._outputs)
        return [name for name in code if now.get(name) != self._known[name]]

    def _digest(self, path: Path) -> str:
        try:
            status = path.stat()
            stamp = status.st_mtime_ns, status.st_size
            if path not in self._read or self._read[path][0] != stamp:
                content = path.read_bytes()
                # The first release recorded digests of whole files.
                whole = (digest := _hash(content)) in self._known.values()
                self._read[path] = stamp, digest if whole else _hash(_what_runs(path, content))
        except OSError:
            return "unreadable"
        return self._read[path][1]


@lru_cache(maxsize=4096)  # parsing is slow, and one process may launch many runs
def _what_runs(path: Path, source: bytes) -> bytes:
    """Drop a Python file's comments and layout, and the plain keywords of its calls to evolve."""
    if path.suffix != ".py":
        return source
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            return _without_settings(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return source


def _without_settings(tree: ast.AST) -> bytes:
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Name("evolve"), "sweep" | "search" | "optimize")):
                node.keywords = [keyword for keyword in node.keywords if _holds_code(keyword)]
    return ast.unparse(tree).encode(errors="backslashreplace")


def _holds_code(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Lambda | ast.Call) for inner in ast.walk(node))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _version(digests: dict[str, str]) -> str | None:
    return _hash(json.dumps(digests, sort_keys=True).encode())[:8] if digests else None


def _files(plan: Plan) -> Iterator[tuple[str, Path]]:
    """Yield each of the user's code files, with a relative name that survives a move."""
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
    """Yield the name and file of the modules that hold the space, trainer, build and loss."""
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
    """Digest the source of a notebook's function, and of the notebook's code that it leads to."""
    function = _code_of(plan.trainer)
    module = inspect.getmodule(function)
    scope = getattr(function, "__globals__", vars(module) if module else {})
    if not scope or scope.get("__file__"):
        return {}
    sources = defaultdict[str, set[str]](set)
    for code in code_used(function, {}):
        with suppress(OSError, SyntaxError):
            if source := _source_of(code):
                sources[f"{code.co_name}()"].add(source)
    return {name: _hash("".join(sorted(texts)).encode()) for name, texts in sources.items()}


def _swept_function(plan: Plan) -> dict[str, str]:
    """Digest which function is swept, since one unchanged file may hold or make several."""
    if reference := plan.settings.sweep.function:
        parts = [reference.rpartition(".")[2]]  # which is the same however the file is run
    elif (given := getattr(plan.trainer, "function", None)) is not None:
        function = _code_of(plan.trainer)
        parts = [getattr(function, "__qualname__", type(function).__qualname__)]
        with suppress(OSError, SyntaxError):
            parts += [_source_of(function.__code__)] if parts[0].endswith("<lambda>") else []
        parts += sorted(map(str, bound_values(given)))
    else:
        return {}
    return {"the function that is swept": _hash(ascii(parts).encode())}


def _source_of(code: CodeType) -> str:
    """Return a function's source. A lambda's leaves out the rest of its line, such as `trials=`."""
    if code.co_name.isidentifier():
        return inspect.getsource(code)
    with _PARSING:
        nodes = ast.walk(ast.parse("".join(inspect.findsource(code)[0])))
    lambdas = (node for node in nodes if isinstance(node, ast.Lambda))
    return "".join(ast.unparse(node) for node in lambdas if node.lineno == code.co_firstlineno)


def _variables(plan: Plan) -> dict[str, str]:
    """Digest the variables that a sweep's command reads. A renewed secret is no change."""
    space = plan.workload.space
    variables = space.variables if isinstance(space, SweepSpace) else {}
    return {f"${n}": _hash(os.fsencode(without_secrets(v))) for n, v in variables.items()}


def _argument_orders(plan: Plan) -> dict[str, str]:
    """List each loss or metric that takes the targets first, as a code version to record."""
    space = plan.workload.space
    functions = {"loss": space.loss, **space.scorers} if isinstance(space, TensorSpace) else {}
    swapped = (name for name, function in functions.items() if isinstance(function, TargetFirst))
    return {f"the order of the arguments of {name}": "targets first" for name in swapped}


def _code_of(trainer: Any) -> Any:
    """Unwrap the function inside a swept function's trainer or a partial."""
    function = getattr(trainer, "function", None) or trainer
    return getattr(function, "func", function)
