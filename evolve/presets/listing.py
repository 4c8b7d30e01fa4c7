"""Writing settings as a config file, with the origin of each value as a comment."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from evolve.settings.overrides import sections


def annotated_yaml(nested: Mapping[str, Any], origins: Mapping[str, str]) -> str:
    """Write one line for each setting. `origins` has them by dotted name."""
    return "".join(f"{line}\n" for line in _lines(nested, origins, ""))


def _lines(nested: Mapping[str, Any], origins: Mapping[str, str], prefix: str) -> Iterator[str]:
    for key, value in nested.items():
        if not prefix and value and key in (*sections(), "genes"):
            yield f"{key}:"
            yield from (f"  {line}" for line in _lines(value, origins, f"{key}."))
            continue
        options: dict[str, Any] = {"default_flow_style": True, "width": math.inf}
        pair = yaml.safe_dump({key: value}, sort_keys=False, **options).strip()[1:-1]
        origin = " ".join(origins.get(prefix + key, "default").split())
        yield f"{pair}  # {origin}"
