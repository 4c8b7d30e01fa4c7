"""Surrogate-guided evolution. docs/surrogate.md explains how the parts fit."""

from evolve.strategies.surrogate.strategy import Surrogate

__all__ = ["Surrogate"]
