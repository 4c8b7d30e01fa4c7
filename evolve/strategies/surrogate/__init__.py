"""Surrogate-guided evolution. docs/reference/strategies.md explains how the parts fit."""

from evolve.strategies.surrogate.strategy import Surrogate

__all__ = ["Surrogate"]
