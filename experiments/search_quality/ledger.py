"""Regret curves, saved as they come so that an interrupted benchmark continues."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

DEFAULT = Path(__file__).with_name("results.jsonl")


class Ledger:
    """A file with a line per run, which lists the trials at which regret fell and to what."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.runs: dict[tuple[str, str], dict[int, np.ndarray]] = defaultdict(dict)
        """By task and method, and then by seed: the regret after each trial."""
        for line in path.read_text().splitlines() if path.exists() else ():
            self._read(json.loads(line))

    def _read(self, run: dict) -> None:
        lengths = np.diff([*run["at"], run["trials"] + 1])
        self.runs[run["task"], run["method"]][run["seed"]] = np.repeat(run["regret"], lengths)

    def add(self, task: str, method: str, seed: int, trials: int, regret: Sequence[float]) -> None:
        rounded = np.array([float(f"{value:.3g}") for value in regret])
        falls = np.flatnonzero(np.diff(rounded, prepend=np.inf))
        run = {"version": 1, "task": task, "method": method, "seed": seed, "trials": trials}
        run.update(at=(falls + 1).tolist(), regret=rounded[falls].tolist())
        with self._path.open("a") as file:
            file.write(json.dumps(run, separators=(",", ":")) + "\n")
        self._read(run)

    def curves(self, task: str, method: str) -> np.ndarray:
        """A row per seed and a column per trial."""
        return np.array([curve for _, curve in sorted(self.runs[task, method].items())])

    def tasks(self, method: str) -> list[str]:
        """The tasks on which a method has been run."""
        return sorted(task for (task, name), runs in self.runs.items() if name == method and runs)
