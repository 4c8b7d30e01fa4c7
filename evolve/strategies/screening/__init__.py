"""A search of pretrained models that probes many, and fine-tunes a few until a deadline."""

from evolve.strategies.screening.strategy import Screening

__all__ = ["Screening"]
