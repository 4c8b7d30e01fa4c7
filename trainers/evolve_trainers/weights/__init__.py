"""How weights start, and how they are stored."""

from evolve_trainers.weights.inheritance import inherit, initialise

__all__ = ["inherit", "initialise"]
