"""The deadline scheduler for pretrained models, which users know as `screening`."""

from evolve.strategies.deadline.pretrained.strategy import Screening

__all__ = ["Screening"]
