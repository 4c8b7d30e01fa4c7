"""evolve's training step, for benchmarks that count steps or seconds and not epochs."""

import joblib

from evolve.core.job import Placement
from evolve_trainers.factory import TrainingFactory
from evolve_trainers.training.schedule import Schedule


def open_factory(plan, sharers=1):
    """A worker's data and device in this process, with its share of the cores."""
    threads = max(joblib.cpu_count() // sharers, 1)
    return TrainingFactory(plan.workload, Placement(plan.settings.stream, threads))


def train_for(training, steps, start=None):
    """A whole schedule of this length."""
    schedule = Schedule.of(training.engine.recipe, steps, start)
    with training.device.trial():
        for step in range(steps):
            training.step(schedule.lr(step))
        training.device.wait()
    return training
