"""The vocabulary: plain data and protocols that spaces, strategies and trainers share."""

from evolve.core.data import DataInfo
from evolve.core.genes import Categorical, Gene, Genome, Numeric, Ordered, When
from evolve.core.job import Blob, Context, Job, Outcome, Start, Trainer
from evolve.core.space import NeuralSpace, Space
from evolve.core.trial import Trial

__all__ = [
    "Blob",
    "Categorical",
    "Context",
    "DataInfo",
    "Gene",
    "Genome",
    "Job",
    "NeuralSpace",
    "Numeric",
    "Ordered",
    "Outcome",
    "Space",
    "Start",
    "Trainer",
    "Trial",
    "When",
]
