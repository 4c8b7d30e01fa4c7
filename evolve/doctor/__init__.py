"""The checks of `evolve doctor`, which examine a machine without changing it."""

from __future__ import annotations

from collections.abc import Iterator

from evolve.doctor.machine import devices, slurm, versions
from evolve.doctor.packages import Finding, Packages

__all__ = ["Finding", "examine"]


def examine() -> Iterator[tuple[str, list[Finding]]]:
    """Run the checks, and yield each section's title and findings, the quick ones first."""
    packages = Packages()
    yield "Installation", [*versions(), *packages.required()]
    if extras := packages.extras():
        yield "Extras", extras
    yield "Devices", devices(packages)
    if cluster := slurm():
        yield "Cluster", cluster
