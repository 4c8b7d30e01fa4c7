"""Checks that the installed packages meet evolve's requirements and each other's."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_NOT_FEATURES = ("all", "dev")


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report."""

    state: Literal["ok", "absent", "problem"]
    """The result of the check. `absent` marks something optional, and is not a problem."""
    subject: str
    detail: str
    fix: str | None = None
    """The shell command that fixes the problem or installs what is absent."""


@dataclass(frozen=True)
class _Need:
    by: str
    """The name and version of the package that has this requirement."""
    requirement: Requirement
    found: str | None
    """The version that is installed."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def wanted(self) -> str:
        extras = ",".join(sorted(self.requirement.extras))
        return f"{self.requirement.name}{f'[{extras}]' * bool(extras)}{self.requirement.specifier}"

    @property
    def met(self) -> bool:
        specifier = self.requirement.specifier
        return self.found is not None and specifier.contains(self.found, prereleases=True)

    def __str__(self) -> str:
        return f"{self.by} needs {self.wanted}, but {self.found} is installed"


class Packages:
    """Checks the installed packages' versions from their metadata, without importing them."""

    def __init__(self, paths: list[str] | None = None) -> None:
        """Index the distributions that are installed in `paths`, or by default in `sys.path`."""
        self._installed: dict[str, metadata.Distribution] = {}
        for found in metadata.distributions(path=paths) if paths else metadata.distributions():
            if name := found.name:
                self._installed.setdefault(canonicalize_name(name), found)
        self._needs: dict[tuple[str, str], list[_Need]] = {}

    def required(self) -> list[Finding]:
        """Check that evolve's required dependencies are installed in compatible versions."""
        if "evolve" not in self._installed:
            detail = "evolve is not installed, so its requirements are unknown. In its clone:"
            return [Finding("problem", "packages", detail, "pip install .")]
        needs = self._direct("evolve", "")
        fine = Finding("ok", "packages", f"all {len(needs)} required, in versions that agree")
        return self._conflicts("") or [fine]

    def extras(self) -> list[Finding]:
        """Check whether each of evolve's optional extras is installed and consistent."""
        if "evolve" not in self._installed:
            return []
        offered = self._installed["evolve"].metadata.get_all("Provides-Extra") or []
        return [f for extra in offered if extra not in _NOT_FEATURES for f in self._extra(extra)]

    def command(self, extra: str) -> str:
        """Return the pip command that installs an extra."""
        if "evolve" not in self._installed:
            return f"pip install '.[{extra}]'"
        return _install(self._direct("evolve", extra))

    def _extra(self, extra: str) -> list[Finding]:
        needs = self._direct("evolve", extra)
        required = {need.name for need in self._closure(self._direct("evolve", ""))}
        own = [need for need in needs if need.name not in required] or needs
        # Where a package is asked for both bare and with extras, having it bare is a choice.
        bare = {need.name for need in own if not need.requirement.extras}
        for need in [n for n in own if n.requirement.extras and n.name in bare]:
            own = [other for other in own if other is not need]
            for addition in sorted(need.requirement.extras) if need.found else ():
                own += self._direct(need.name, addition)
        if missing := [need.requirement.name for need in own if need.found is None]:
            return [Finding("absent", extra, f"lacks {', '.join(missing)}", _install(needs))]
        fine = Finding("ok", extra, ", ".join(f"{n.requirement.name} {n.found}" for n in own))
        return self._conflicts(extra) or [fine]

    def _conflicts(self, extra: str) -> list[Finding]:
        """Report the unmet requirements, at any depth, of an extra or (for "") of evolve."""
        subject, needs = extra or "packages", self._direct("evolve", extra)
        known = set(map(str, self._closure(self._direct("evolve", "") if extra else ())))
        findings = []
        for need in needs:
            unmet = {str(n): n for n in self._closure([need]) if not n.met and str(n) not in known}
            known.update(unmet)
            # Install it along with its extra's other packages, so that pip keeps them compatible.
            family = needs if extra else [need]
            if missing := dict.fromkeys(n.name for n in unmet.values() if n.found is None):
                detail = f"{', '.join(missing)} must be installed"
                detail += f" for {need.wanted}" if need.found else ""
                findings.append(Finding("problem", subject, detail, _install(family)))
            for clash in (n for n in unmet.values() if n.found):
                findings.append(Finding("problem", subject, str(clash), _install([*family, clash])))
        return findings

    def _closure(self, needs: Iterable[_Need]) -> Iterator[_Need]:
        waiting, seen = list(needs), set()
        for need in waiting:
            yield need
            for extra in ("", *sorted(need.requirement.extras)) if need.found else ():
                if (need.name, extra) not in seen:
                    seen.add((need.name, extra))
                    waiting += self._direct(need.name, extra)

    def _direct(self, name: str, extra: str) -> list[_Need]:
        """List the requirements that an extra adds to a package, or for "" its base ones."""
        if (name, extra) not in self._needs:
            package, needs = self._installed[name], []
            by = f"{package.name} {package.version}"
            for text in package.requires or ():
                with suppress(InvalidRequirement):
                    requirement = Requirement(text)
                    if _applies(requirement, extra) and not (extra and _applies(requirement, "")):
                        found = self._installed.get(canonicalize_name(requirement.name))
                        needs.append(_Need(by, requirement, found.version if found else None))
            self._needs[name, extra] = needs
        return self._needs[name, extra]


def _applies(requirement: Requirement, extra: str) -> bool:
    return requirement.marker is None or requirement.marker.evaluate({"extra": extra})


def _install(needs: Iterable[_Need]) -> str:
    wanted = dict.fromkeys(need.wanted for need in needs)
    return shlex.join(["pip", "install", *wanted])
