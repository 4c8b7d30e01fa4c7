"""The data classes and protocols that spaces, strategies and trainers share."""

from evolve.core.data import DataInfo
from evolve.core.genes import Categorical, Gene, Genome, Numeric, Ordered, When
from evolve.core.job import Blob, Budget, Context, Job, Outcome, Resources, Start, Trainer
from evolve.core.space import NeuralSpace, Space
from evolve.core.trial import Trial

__all__ = [
    "Blob",
    "Budget",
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
    "Resources",
    "Space",
    "Start",
    "Trainer",
    "Trial",
    "When",
]
