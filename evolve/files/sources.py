"""Finds the files that are the user's own code."""

from __future__ import annotations

import itertools
import os
import sysconfig
from collections.abc import Iterator
from pathlib import Path

OURS = ("evolve", "evolve_spaces", "evolve_trainers")
INSTALLED = {"site-packages", "dist-packages"}
_SKIPPED = {"__pycache__", "wandb", "node_modules", *INSTALLED}
SKIPPED_IF_HOLDING = ("pyvenv.cfg", "conda-meta", "evolve.json")
"""The entries that mark a folder as a Python environment or a run, which is not searched."""
_MOST_ENTRIES = 1000
"""The most entries that are read from one folder. A larger folder probably holds data."""
_MOST_FOLDERS = 500
_MOST_FILES = 2000
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def is_users(module: str, file: object) -> bool:
    """Return whether a module with this `__file__` is the user's: not installed, nor evolve's."""
    if not isinstance(file, str) or not os.path.isabs(file) or module.partition(".")[0] in OURS:
        return False
    return not (file.startswith(_STANDARD_LIBRARY) or INSTALLED.intersection(file.split(os.sep)))


def source_files(root: Path) -> list[Path]:
    """List up to 2,000 Python and shell files under a folder, the shallowest first."""
    return list(itertools.islice(_walk(root), _MOST_FILES))


def _walk(root: Path) -> Iterator[Path]:
    folders = [root]
    for folder in itertools.islice(folders, _MOST_FOLDERS):
        try:
            with os.scandir(folder) as found:
                entries = sorted(itertools.islice(found, _MOST_ENTRIES), key=lambda e: e.name)
        except OSError:
            continue
        if folder != root and any(entry.name in SKIPPED_IF_HOLDING for entry in entries):
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SKIPPED:
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(Path(entry))
            elif entry.name.endswith((".py", ".sh")):
                yield Path(entry)
