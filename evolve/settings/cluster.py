"""How the Ray executor uses a cluster."""

from __future__ import annotations

from evolve.settings.section import Section


class RaySettings(Section):
    """The `ray` section."""
