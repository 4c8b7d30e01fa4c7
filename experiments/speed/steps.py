"""evolve's training step, for benchmarks that count steps or seconds and not epochs."""

import joblib

from evolve.core.job import Placement
from evolve_trainers.factory import TrainingFactory
from evolve_trainers.training.schedule import Schedule


def open_factory(plan, sharers=1):
    """A worker's data and device in this process, with its share of the cores."""
    threads = max(joblib.cpu_count() // sharers, 1)
    return TrainingFactory(plan.workload, Placement(plan.settings.stream, threads))


def train_at(training, rates):
    """Take one step at each of the learning rates."""
    with training.device.trial():
        for rate in rates:
            training.step(rate)
        training.device.wait()
    return training


def train_for(training, steps, start=None):
    """A whole schedule of this length."""
    return train_at(training, map(Schedule.of(training.recipe, steps, start).lr, range(steps)))
