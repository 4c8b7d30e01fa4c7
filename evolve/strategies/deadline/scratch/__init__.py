"""The deadline scheduler for networks that train from scratch, which users know as `timed`."""

from evolve.strategies.deadline.scratch.strategy import Timed

__all__ = ["Timed"]
