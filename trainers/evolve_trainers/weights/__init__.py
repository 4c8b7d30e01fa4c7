"""Initialise, inherit and store models' weights."""

from evolve_trainers.weights.inheritance import inherit, initialise

__all__ = ["inherit", "initialise"]
