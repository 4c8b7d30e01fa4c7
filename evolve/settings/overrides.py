"""Collects the settings that the user gave in a config file, flags or keywords, by dotted name."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evolve.core.section import Section
from evolve.core.units import as_list
from evolve.errors import UsageError, unknown
from evolve.files.yaml import Document, Keys, parse_yaml, read_yaml
from evolve.plugins import EXECUTORS, SPACES, STRATEGIES
from evolve.settings.model import Settings

SHORTHANDS = {
    "epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "init_channels": "network.init_channels",
    "layers": "network.layers",
    "early_stopping": "early_stopping.enabled",
    "latency_runtime": "latency.runtime",
    "from": "from_run",
}
"""Maps flag names to their settings, so that a config key or keyword can be spelled like a flag."""
STREAMS = ("auto", "cpu", "gpu", "tpu")
_BUILT_IN = {
    "space": SPACES,
    "strategy": STRATEGIES,
    "executor": EXECUTORS,
    "latency.runtime": ("torch", "onnx"),
    "stream": (*STREAMS, "gpu,tpu", "tpu,gpu"),
}
"""By setting, the built-in names that are case-insensitive. A user's `module:Class` is not."""


@cache
def sections() -> dict[str, type[Section]]:
    """Return the class of each section of the settings, by the section's name."""
    kinds = {name: info.annotation for name, info in Settings.model_fields.items()}
    return {n: k for n, k in kinds.items() if isinstance(k, type) and issubclass(k, Section)}


@cache
def known_keys() -> list[str]:
    """Return the dotted name of every setting."""
    inner = [f"{name}.{key}" for name, kind in sections().items() for key in kind.model_fields]
    return [name for name in Settings.model_fields if name not in sections()] + inner


def _flatten(nested: Mapping[Any, Any], keys: Keys = ()) -> Iterator[tuple[Keys, str, Any]]:
    """Yield the key path, dotted name and value of each setting. A gene counts as one value."""
    for key, value in nested.items():
        here = (*keys, str(key))
        name = ".".join(here).replace("-", "_")
        groups = name in (*sections(), "genes", *(f"genes.{section}" for section in sections()))
        if groups and isinstance(value, Mapping | None):
            yield from _flatten(value or {}, here)
        else:
            yield here, SHORTHANDS.get(name, name), value


def flat(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested settings into a dict by dotted name."""
    return {name: value for _, name, value in _flatten(nested)}


@dataclass
class Overrides:
    """The settings that a user gave, by dotted name, with the file and line that each is from."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    carried: dict[str, Any] = field(default_factory=dict)
    """The settings of the `--from` run, which replace the new run's defaults."""

    def add(self, nested: Mapping[str, Any]) -> Overrides:
        """Add settings whose keys are nested, dotted or both, and return self."""
        for _, name, value in _flatten(nested):
            self._set(name, value, "")
        return self

    def add_file(self, path: Path) -> Overrides:
        """Add the settings of a YAML config file. Input paths may be relative to its folder."""
        document = read_yaml(path)
        for warning in document.warnings:
            logging.getLogger("evolve").warning("%s", warning)
        return self.add_document(document, path.parent)

    def add_document(self, document: Document, folder: Path) -> Overrides:
        """Add the settings of a parsed config file that lies in `folder`."""
        if not isinstance(document.content, dict | None):
            raise UsageError(f"{document.name} must hold settings as `key: value` lines.")
        seen = set()
        for keys, name, value in _flatten(document.content or {}):
            origin = f"{document.where(keys)}: "
            if name in seen:
                raise UsageError(f"{origin}{name} is set twice. Remove one.")
            seen.add(name)
            self._set(name, _anchored(name, value, folder), origin)
        return self

    def add_assignment(self, text: str) -> Overrides:
        """Add one `--set dotted.key=value`, parsing the value as YAML."""
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"--set {text} has no value. Write it like --set train.lr=0.05.")
        return self.add({name.strip(): parse_yaml(value, f"--set {text}").content})

    @contextmanager
    def about(self, name: str) -> Iterator[None]:
        """Prefix a UsageError from the block with the file and line that set `name`."""
        try:
            yield
        except UsageError as error:
            if not self.origins.get(name):
                raise
            raise UsageError(f"{self.origins[name]}{error}") from error

    def _set(self, name: str, value: Any, origin: str) -> None:
        if name not in known_keys() and not name.startswith("genes."):
            raise UsageError(origin + _no_such_setting(name))
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str) and value.lower() in _BUILT_IN.get(name, ()):
            value = value.lower()
        self.values[name] = _anchored(name, value, Path())
        self.origins[name] = origin

    def settings(self, base: Mapping[str, Any]) -> Settings:
        """Apply these values over `base`, and return the validated Settings."""
        nested: dict[str, Any] = {}
        # `base` skips `add`, which would turn a name like `digits` into a local folder's path.
        for name, value in (flat(base) | self.values).items():
            group, _, key = name.partition(".")
            if group == "genes" and value is None:  # None removes the gene
                continue
            if key:
                nested.setdefault(group, {})[key] = value
            else:
                nested[name] = value
        try:
            return Settings.model_validate(nested)
        except ValidationError as error:
            raise UsageError("\n".join(map(self._explain, error.errors()))) from None

    def _explain(self, fault: Mapping[str, Any]) -> str:
        name = ".".join(str(part) for part in fault["loc"])
        origin = next((o for n, o in self.origins.items() if f"{name}.".startswith(f"{n}.")), "")
        rule = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        return f"{origin}{name} cannot be {fault['input']!r:.80}: {rule[:1].lower()}{rule[1:]}."


def _no_such_setting(name: str) -> str:
    group = name.partition(".")[0]
    if name in sections():
        return f"{name} is a group of settings. Set one of them, such as {_members(name)[0]}."
    for key in known_keys():
        if key.endswith(f".{name.rpartition('.')[2]}"):
            return f"Unknown setting {name!r}. Did you mean {key!r}?"
    top = [*Settings.model_fields, *SHORTHANDS]
    return str(unknown("setting", name, _members(group) or dict.fromkeys(top)))


def _members(group: str) -> list[str]:
    return [key for key in known_keys() if key.startswith(f"{group}.")]


def _anchored(name: str, value: Any, folder: Path) -> Any:
    """Make a setting's value absolute if it is a path, so that a run resumes from any folder."""
    if name == "models" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if not isinstance(value, str) or "://" in value:
        return value
    if name == "space" and value.startswith("table:"):
        return "table:" + _anchored("dataset", value.removeprefix("table:"), folder)
    if name in ("blobs", "sweep.folder"):
        return os.path.abspath(os.path.expanduser(value))
    if name == "from_run":
        return os.path.abspath(folder / os.path.expanduser(value))
    if name == "models":
        return ",".join(_anchored("dataset", model, folder) for model in as_list(value))
    if name in ("dataset", "unlabeled", "deepspeed.config") and value:
        path = folder / os.path.expanduser(value)
        return os.path.abspath(path) if os.path.exists(path) else value
    return value
