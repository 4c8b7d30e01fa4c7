"""evolve's training step, for benchmarks that count steps or seconds and not epochs."""

import itertools

import joblib

from evolve.core.job import Placement
from evolve_trainers.bench import Bench
from evolve_trainers.schedule import Schedule


def open_bench(plan, sharers=1):
    """A bench in this process, with its share of the cores."""
    threads = max(joblib.cpu_count() // sharers, 1)
    return Bench(plan.workload, Placement(plan.settings.stream, threads))


def train_at(engine, rates, seed=0):
    """Take one step at each of the learning rates."""
    engine.begin_epoch(0)
    epochs = map(engine.updates, itertools.count(1000 * seed))
    updates = itertools.chain.from_iterable(epochs)
    for step, (rate, update) in enumerate(zip(rates, updates, strict=False)):
        engine.step(update, rate, step)
    return engine


def train_for(engine, steps, start=None, seed=0):
    """A whole schedule of this length."""
    return train_at(engine, map(Schedule.of(engine.recipe, steps, start).lr, range(steps)), seed)
