"""Finding, reading and splitting data sets. Importing this package loads no torch."""

from evolve_trainers.data.dataset import Dataset, describe, load, load_test, load_with_unlabeled
from evolve_trainers.data.folds import Fold
from evolve_trainers.data.images import Images
from evolve_trainers.data.inputs import read_inputs
from evolve_trainers.data.objects import adopt

__all__ = [
    "Dataset",
    "Fold",
    "Images",
    "adopt",
    "describe",
    "load",
    "load_test",
    "load_with_unlabeled",
    "read_inputs",
]
