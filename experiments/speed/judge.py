"""Scores trials on the test split: their own weights, or their architectures retrained."""

import functools
import hashlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import joblib
import safetensors.torch
import sizes
import steps
import store


class Judge:
    """Treats all sides alike, and computes each score once."""

    def __init__(self, settings, size, home):
        self._settings, self._size, self._home = settings, size, home
        self._workers = joblib.cpu_count() if settings.get("stream") == "cpu" else 1
        self._pool = ProcessPoolExecutor(self._workers, multiprocessing.get_context("spawn"))

    def close(self):
        self._pool.shutdown(cancel_futures=True)

    def add_scores(self, trials, retrained=False):
        """Give each trial its `retrained_acc`, or else its `test_acc`."""
        job = functools.partial(_score, self._settings, self._size, self._workers)
        waiting = []
        for trial in sorted(trials, key=lambda trial: -trial["flops"]):  # the slowest first
            weights = None if retrained else Path(trial["weights"])
            name = trial["key"] if retrained else hashlib.sha256(weights.read_bytes()).hexdigest()
            file = self._home / f"{name}.json"
            future = not file.exists() and self._pool.submit(job, trial["genome"], weights, file)
            waiting.append((trial, file, future))
        for trial, file, future in waiting:
            score = future.result() if future else store.read(file)
            trial["retrained_acc" if retrained else "test_acc"] = score


@functools.cache
def _factory(settings, workers):
    factory = steps.open_factory(sizes.plan_of(dict(settings)), workers)
    return factory, factory.load_test()


def _score(settings, size, workers, genome, weights, file):
    factory, test = _factory(tuple(settings.items()), workers)
    model = factory.network(genome, seed=0)
    if weights:
        model.load_state_dict(safetensors.torch.load_file(weights))
    training = factory.start(model, factory.recipe(genome), seed=0)
    if not weights:
        steps.train_for(training, size.retrain_epochs * training.steps_per_epoch)
    batches = size.test_images and round(size.test_images / len(training.validator.draws(test)[0]))
    return store.write(file, round(training.evaluate(test, batches)["valid_acc"], 2))
