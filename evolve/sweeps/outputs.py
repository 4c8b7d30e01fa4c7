"""Giving each trial its own place under an output path that a sweep gives to all of them."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

_FOLDER = r"[._-]?(dir|directory|folder)"
_WRITTEN = rf"(out|outputs?|save|logs?|logging|results?|default_root){_FOLDER}"
_WRITTEN += r"|(out|output|save)[._-]?(path|file)"
_CERTAIN = re.compile(rf"(?i)[-+]*((.*\.)?({_WRITTEN})|out|output)")
_POSSIBLE = re.compile(rf"(?i)(.*[._-])?({_WRITTEN}|(checkpoints?|ckpt|work|run){_FOLDER})")
"""A path with such a name may be an input, as `teacher_output_dir` and `checkpoint_dir` are."""
_NO_PATH = re.compile(r"(?i)|-.*|none|null|auto|std(out|err)|/dev/.*|.*\$\{(trial_dir|args).*")
_TAG = re.compile(r"trial-\d+-[0-9a-f]{6}")


def is_output(name: str, value: object) -> bool:
    """Tell whether a constant with this name and value is a path that trials may write to."""
    if not isinstance(value, str) or _NO_PATH.fullmatch(value):
        return False
    if name.lstrip("-+").lower() in ("out", "output"):  # it may name a format or a layer
        return bool(re.search(r"/|\.[A-Za-z]", value))
    return bool(_POSSIBLE.fullmatch(name))


def options_in(command: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """Yield the place, name and value of each option. The value ends the item at that place."""
    for number, item in enumerate(command):
        name, equals, value = item.partition("=")
        if equals:
            yield number, name, value
        elif name.startswith("-") and number + 1 < len(command):
            yield number + 1, name, command[number + 1]


class OwnOutputs:
    """Rewrites the constant output paths of one trial, whose code runs in the folder `cwd`."""

    def __init__(self, trial: int, trial_folder: Callable[[], Path], cwd: Path) -> None:
        """`trial_folder` makes the trial's folder, so it is called only if a path is rewritten."""
        self._trial, self._trial_folder, self._cwd = trial, trial_folder, cwd

    @cached_property
    def _tag(self) -> str:
        # The digest keeps apart the trials of several runs, such as a sweep and its retraining.
        digest = hashlib.sha256(os.fsencode(self._trial_folder().absolute())).hexdigest()
        return f"trial-{self._trial}-{digest[:6]}"

    def config(
        self, config: Mapping[str, Any], varied: Collection[str], prefix: str = ""
    ) -> dict[str, Any]:
        """Return the config with the trial's own paths. Values that are swept stay as they are."""
        result = dict(config)
        for key, value in config.items():
            if (name := f"{prefix}{key}") in varied:
                continue
            if isinstance(value, dict):
                result[key] = self.config(value, varied, f"{name}.")
            elif is_output(name, value):
                result[key] = self._own(name, value)
        return result

    def command(self, command: Sequence[str]) -> list[str]:
        """Return the command with the trial's own paths."""
        items = list(command)
        for number, name, value in options_in(command):
            if " " not in name and is_output(name, value):
                items[number] = command[number].removesuffix(value) + self._own(name, value)
        return items

    def _own(self, name: str, value: str) -> str:
        path = self._cwd / os.path.expanduser(value)
        local = not re.search(r"://|[$%{]", value)
        if not _CERTAIN.fullmatch(name) and (not local or _holds_other_files(path)):
            return value
        if not (re.search(f"(?i){_FOLDER}$", name) or value.endswith("/") or os.path.isdir(path)):
            stem, suffix = os.path.splitext(value)
            return f"{stem}-{self._tag}{suffix}"
        if local:
            with suppress(OSError):  # the code will say so if it needs the folder
                (path / self._tag).mkdir(parents=True, exist_ok=True)
        return f"{value.rstrip('/')}/{self._tag}{'/' * value.endswith('/')}"


def _holds_other_files(path: Path) -> bool:
    try:
        return not all(_TAG.fullmatch(name) for name in os.listdir(path))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
