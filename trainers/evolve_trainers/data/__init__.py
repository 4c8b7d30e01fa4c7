"""Finding, reading and splitting data sets. Nothing here imports torch."""

from evolve_trainers.data.dataset import Dataset, Fold, describe, load
from evolve_trainers.data.images import Images

__all__ = ["Dataset", "Fold", "Images", "describe", "load"]
