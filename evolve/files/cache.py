"""This machine's cache folder."""

from __future__ import annotations

import os
import re
from pathlib import Path

from platformdirs import user_cache_dir

from evolve.errors import UsageError

_DECODED_GB = "32"


def cache_folder() -> Path:
    """Return the folder in which this machine keeps downloads and decoded data sets."""
    return Path(os.environ.get("EVOLVE_CACHE") or user_cache_dir("evolve")).expanduser()


def decoded_limit_bytes() -> float:
    """Return the size above which unused decoded data sets are deleted from the cache."""
    size = os.environ.get("EVOLVE_CACHE_GB", "").strip() or _DECODED_GB
    if not re.fullmatch(r"\d+(\.\d+)?", size):
        raise UsageError(f"EVOLVE_CACHE_GB is {size!r}. Set it to a number, such as {_DECODED_GB}.")
    return float(size) * 1e9
