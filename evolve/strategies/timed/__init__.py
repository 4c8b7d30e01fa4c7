"""A search that fits its networks and their training to the machine, the data and a deadline."""

from evolve.strategies.timed.strategy import Timed

__all__ = ["Timed"]
