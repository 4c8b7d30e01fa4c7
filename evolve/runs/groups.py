"""Groups the runs that repeat one experiment with several seeds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evolve.blobs import is_url
from evolve.record.folder import RunFolder
from evolve.runs.run import Run

_SEED = re.compile(r"seed-\d+")


@dataclass(frozen=True)
class Group:
    """The runs of one experiment: those in a folder's `seed-S` subfolders, or a single run."""

    name: str
    runs: Sequence[Run]


def seed_folder(home: Path, seed: int) -> Path:
    return home / f"seed-{seed}"


def seed_runs(location: str) -> list[str]:
    """List the run folders that `--seeds` put in `location`, or none if it is a run itself."""
    folder = RunFolder(location)
    if is_url(location) or folder.holds_run():
        return []
    inner = (path for path in folder.path.glob("seed-*") if _SEED.fullmatch(path.name))
    found = [str(path) for path in inner if RunFolder(path).holds_run()]
    return sorted(found, key=lambda path: (len(path), path))


def open_groups(locations: Sequence[str]) -> list[Group]:
    """Open runs and group them by experiment. A location is a run or a folder from `--seeds`."""
    return grouped([Run(run) for place in locations for run in seed_runs(place) or [place]])


def grouped(runs: Sequence[Run]) -> list[Group]:
    """Group the runs that are seeds of one experiment, keeping order and dropping repeats."""
    homes: dict[str, list[Run]] = {}
    for run in {run.folder.resolve(): run for run in runs}.values():
        parent, _, name = run.full_location.rpartition("/")
        homes.setdefault(parent if _SEED.fullmatch(name) else run.full_location, []).append(run)
    return list(map(Group, short_names(list(homes)), homes.values()))


def short_names(locations: Sequence[str]) -> list[str]:
    """Shorten the paths to the fewest last components that still tell them apart."""
    paths = [location.split("/") for location in locations]
    for length in range(1, max(map(len, paths)) + 1):
        names = ["/".join(path[-length:]) for path in paths]
        if len(set(names)) == len(names):
            break
    return names
