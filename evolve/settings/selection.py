"""How strategies select and breed."""

from __future__ import annotations

from pydantic import Field

from evolve.settings.section import Section


class EvolutionSettings(Section):
    """The `evolution` section."""

    population: int = Field(20, ge=2)
    crossover: float = Field(0.5, ge=0, le=1)
    mutations: float = Field(1.5, ge=1)
    tournament: int = Field(5, ge=1)
