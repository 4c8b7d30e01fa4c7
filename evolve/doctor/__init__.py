"""What `evolve doctor` finds out about a machine. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator

from evolve.doctor.machine import devices, versions
from evolve.doctor.packages import Finding, Packages

__all__ = ["Finding", "examine"]


def examine() -> Iterator[tuple[str, list[Finding]]]:
    """Each section's title and findings, the quick ones first."""
    packages = Packages()
    yield "Installation", [*versions(), *packages.required()]
    if extras := packages.extras():
        yield "Extras", extras
    yield "Devices", devices(packages)
