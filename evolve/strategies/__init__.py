"""Strategies propose genomes from the history. They do no I/O and read no clock."""

from evolve.strategies.base import Proposal, Strategy

__all__ = ["Proposal", "Strategy"]
