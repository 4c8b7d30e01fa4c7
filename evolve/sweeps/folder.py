"""Finds the folder that a sweep's command runs in, and the files that the command names."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from evolve.core.genes import Categorical
from evolve.sweeps.config import SweepSettings

_SCRIPTS = (".py", ".sh")
_CONFIGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
_MOST_BYTES = 1_000_000


def words_of(command: Sequence[str], program: str | None) -> list[str]:
    """Split a command into words, including those in `bash -c "..."` and `--name=value`."""
    items = [program if program and item == "${program}" else item for item in command]
    words = [word.rpartition("=")[2] for item in items for word in item.split()]
    return words + [item for item in items if item not in words]


def runs_from_here(command: Sequence[str], program: str | None, beside: Path) -> bool:
    """Whether the command's code is in the working folder, and not beside the sweep file.

    W&B's agent runs where it is started, so files in configs/ name their code from the root.
    """
    if program and os.path.exists(beside / program):
        return False
    if program and os.path.isfile(program):
        return True
    words = words_of(command, program)
    here, there = set(_code_in(Path(), words)), set(_code_in(beside, words))
    return bool(here) and not there


def _code_in(folder: Path, words: Sequence[str]) -> Iterator[str]:
    """Yield the words that name a script in `folder`, or a module there that is not installed."""
    for before, word in itertools.pairwise(["", *words]):
        path = folder / word
        if before == "-m" and not _is_installed(word):
            module = folder / word.replace(".", "/")
            if any(os.path.isfile(f"{module}{end}") for end in (".py", "/__main__.py")):
                yield word
        elif not os.path.isabs(word) and os.path.isfile(path) and _is_script(path, word):
            yield word


def _is_script(path: Path, word: str) -> bool:
    return path.suffix in _SCRIPTS or ("/" in word and os.access(path, os.X_OK))


def _is_installed(module: str) -> bool:
    # The first entry is the caller's own folder, which a script's Python does not search.
    spec = PathFinder.find_spec(module.partition(".")[0], [p for p in sys.path[1:] if p])
    return spec is not None


def files_named(sweep: SweepSettings, folder: Path) -> Iterator[Path]:
    """Yield the paths of the scripts and config files that the command or a parameter names."""
    genes = (parameter.gene for parameter in sweep.declared())
    values = [v for g in genes if isinstance(g, Categorical) for v in g.values if type(v) is str]
    for word in (*words_of(sweep.command or (), sweep.program), *values):
        is_code = word == sweep.program or word.endswith(_SCRIPTS + _CONFIGS)
        path = folder / word
        if is_code and os.path.isfile(path) and path.stat().st_size < _MOST_BYTES:
            yield path
