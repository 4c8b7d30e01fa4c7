"""Moves the secrets that are written in a sweep file into environment variables.

The record stores a sweep's command and parameters, and must be able to run them again. So each
secret in them is replaced by `${envvar:EVOLVE_SECRET_NAME}`, and that variable is set.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evolve.files.secrets import is_secret, replace_embedded, replace_in_arguments

PREFIX = "EVOLVE_SECRET_"
REFERENCE = re.compile(rf"\$\{{envvar:({PREFIX}\w+)\}}")


def move_secrets(command: Sequence[str] | None, parameters: str) -> tuple[list[str] | None, str]:
    """Return the command and the parameters' JSON with variables in place of their secrets."""
    variables: dict[str, str] = {}

    def move(name: str, secret: str) -> str:
        if "${" in secret:
            return secret
        stem = PREFIX + re.sub(r"\W+", "_", name).strip("_").upper()
        variable = stem if stem not in variables else f"{stem}_{len(variables)}"
        variables[variable] = secret
        return f"${{envvar:{variable}}}"

    def in_tree(node: Any, name: str = "") -> Any:
        if isinstance(node, dict):
            return {k: in_tree(item, name if k == "value" else k) for k, item in node.items()}
        if isinstance(node, list):
            return [in_tree(item) for item in node]
        if not isinstance(node, str):
            return node
        if is_secret(name, node):
            return move(name, node)
        return replace_embedded(node, lambda secret: move(f"{name}_password", secret))

    moved = in_tree(tree := json.loads(parameters))
    words = None if command is None else replace_in_arguments(command, move)
    os.environ.update(variables)
    return words, parameters if moved == tree else json.dumps(moved)


def mark_secret_variables(command: Sequence[str], variables: Mapping[str, str]) -> None:
    """Mark for masking the variables that the command uses as secrets: `--token=${envvar:HF}`."""

    def mark(_: str, text: str) -> str:
        for name, value in variables.items():
            if f"${{envvar:{name}}}" in text and not is_secret(name, value):
                os.environ[PREFIX + name] = value
        return text

    replace_in_arguments(command, mark)
