"""Reads a sweep file's `command`, and expands its macros as the W&B agent does."""

from __future__ import annotations

import json
import re
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evolve.errors import unknown
from evolve.sweeps.credentials import REFERENCE
from evolve.sweeps.place import Place

DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")
BIN = Path(sys.executable).parent
"""The folder put first on a script's PATH, so that it finds evolve's `python` and `torchrun`."""

_ARGUMENTS: dict[str, Callable[[str, Any], list[str]]] = {
    "args": lambda name, value: [f"--{name}={value}"],
    "args_no_hyphens": lambda name, value: [f"{name}={value}"],
    "args_no_equals": lambda name, value: [f"--{name}", str(value)],
    "args_no_boolean_flags": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
    "args_append_hydra": lambda name, value: [f"+{name}={value}"],
    "args_override_hydra": lambda name, value: [f"++{name}={value}"],
}
_WHOLE = ("env", "interpreter", "program", *_ARGUMENTS, "args_json", "args_json_file")
"""The macros that must be a whole item of the command. The others may appear inside an item."""
_OURS = re.compile(r"\$\{(trial_dir|port)\}")
_INLINE = re.compile(r"\$\{(trial_dir|port|envvar:(\w+))\}")


@dataclass(frozen=True)
class Workspace:
    """The folder and port that one trial has to itself, and the values of its macros."""

    folder: Path
    port: int
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of the environment variables that replace secrets in the parameters."""

    @classmethod
    def at(cls, folder: Path, secrets: Mapping[str, str] | None = None) -> Workspace:
        """Make a workspace in `folder`, with a port that is free now."""
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return cls(folder, probe.getsockname()[1], secrets or {})

    @property
    def scratch(self) -> Path:
        """A sibling folder for evolve's files, since some trainers need an empty output folder."""
        return self.folder.with_name(f".{self.folder.name}")

    @property
    def json_file(self) -> Path:
        return self.scratch / "config.json"

    def macro(self, name: str) -> str:
        return str(self.folder if name == "trial_dir" else self.port)

    def fill(self, value: Any) -> Any:
        """Replace `${trial_dir}`, `${port}` and references to secrets in a config's text."""
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if value == "${port}":
            return self.port
        if isinstance(value, str):
            value = _OURS.sub(lambda found: self.macro(found[1]), value)
            return REFERENCE.sub(lambda found: self.secrets.get(found[1], found[0]), value)
        return value


def expand(
    command: Sequence[str],
    program: str | None,
    config: Mapping[str, Any],
    workspace: Workspace,
    variables: Mapping[str, str],
) -> list[str]:
    """Build the arguments of one trial's process. Macros inside a macro's value stay text."""
    whole = {
        "env": ["/usr/bin/env"],
        "interpreter": ["python" if (BIN / "python").exists() else sys.executable],
        "program": [str(program)],
        "args_json": [json.dumps(config)],
        "args_json_file": [str(workspace.json_file)],
    }
    for macro, form in _ARGUMENTS.items():
        whole[macro] = [word for name, value in config.items() for word in form(name, value)]

    def inline(found: re.Match[str]) -> str:
        return variables.get(found[2], found[2]) if found[2] else workspace.macro(found[1])

    words = []
    for item in command:
        name = _whole_macro(item)
        words += [_INLINE.sub(inline, item)] if name is None else whole.get(name, [])
    return words


def variables_in(command: Sequence[str]) -> list[str]:
    """Return the names of the environment variables that the command reads."""
    return [found[2] for item in command for found in _INLINE.finditer(item) if found[2]]


def read_command(written: Any, place: Place) -> tuple[str, ...]:
    """Validate a sweep file's `command`, and warn of macros that will not be expanded."""
    if not isinstance(written, list):
        raise place.error(
            f"is {written!r:.60}, and must be a list with one argument in each item, since no "
            "shell splits it. Write it like [python, train.py, '${args}']."
        )
    command = tuple(map(str, written))
    for number, item in enumerate(command):
        name = _whole_macro(item)
        inner = [macro for macro in _WHOLE if f"${{{macro}}}" in item and macro != name]
        if inner:
            fate = "passed on as written" if name is None else "dropped"
            (place / number).warn(f"is {fate}: ${{{inner[0]}}} must be an item of its own.")
        elif name is not None and name not in _WHOLE:
            macros = [*_WHOLE, "trial_dir", "port", "envvar:NAME"]
            (place / number).warn(f"is dropped. {unknown('macro', name, macros)}")
    if "deepspeed" in command[:2] and not any("${port}" in item for item in command):
        place.warn("starts deepspeed on one port for all trials. Add --master_port=${port}.")
    return command


def _whole_macro(item: str) -> str | None:
    rest = _INLINE.sub("_", item)
    return item[2:-1] if rest.startswith("${") and rest.endswith("}") else None
