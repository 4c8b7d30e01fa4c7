"""This machine's cache folder."""

from __future__ import annotations

import os
import re
from pathlib import Path

from evolve.errors import UsageError

_DECODED_GB = "32"


def cache_folder() -> Path:
    """Where this machine keeps what evolve downloads."""
    if chosen := os.environ.get("EVOLVE_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evolve"


def decoded_limit_bytes() -> float:
    """How much this machine keeps of decoded images that are not in use."""
    size = os.environ.get("EVOLVE_CACHE_GB", "").strip() or _DECODED_GB
    if not re.fullmatch(r"\d+(\.\d+)?", size):
        raise UsageError(f"EVOLVE_CACHE_GB is {size!r}. Set it to a number, such as {_DECODED_GB}.")
    return float(size) * 1e9
