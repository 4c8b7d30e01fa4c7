"""Run one attempt at a trial: build, train and store the network of each fold."""

from __future__ import annotations

import json
import math
import statistics
import time
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evolve.core import Blob, Context, Genome, Job, Outcome
from evolve.core.job import BlobError
from evolve.core.variants import HEAD_SHARE
from evolve_trainers.averaging import AVERAGE, CHECKED_BATCHES, Weights, checked_mean
from evolve_trainers.factory import TrainingFactory
from evolve_trainers.probing.passes import MOST_ROWS, Passes
from evolve_trainers.probing.probe import HeadFitter
from evolve_trainers.tasks.task import Task
from evolve_trainers.training.loop import fit
from evolve_trainers.training.mirroring import mirroring_is_harmless
from evolve_trainers.training.seeds import mix
from evolve_trainers.training.state import Progress, Training, diverged
from evolve_trainers.training.timer import Timer
from evolve_trainers.weights import files, inherit
from evolve_trainers.weights.difference import transfer_and_measure
from evolve_trainers.weights.files import blob_name

_Logits = dict[str, Tensor]
"""A teacher's `logits`, with the `rows` that they are for."""


class Attempt:
    """Trains a job's network, from the job's checkpoint if it has one that can be read."""

    def __init__(
        self, factory: TrainingFactory, job: Job, context: Context, test: Task | None = None
    ) -> None:
        """Load the job's checkpoint, if any. With `test`, the final weights are tested too."""
        self.factory, self.job, self.context, self._test = factory, job, context, test
        self.recipe = factory.recipe(job.genome, job)
        self.details: dict[str, Any] = {}
        self._frozen: set[str] = set()
        """The parameters that a user's model is built with frozen, which a run stores once."""
        self._counts: dict[str, float] = {}
        self._heads, self._teaching_seconds = HeadFitter(), math.inf
        # A test score must be that of the exported weights, which only a fold's own can have.
        self._averages = self.recipe.fit_head and factory.task.folds > 1 and test is None
        self._saved = self._fetch(job.checkpoint)
        self.folds: list[Progress] = []
        self._files: dict[str, dict[str, Tensor]] = {}
        """The finished folds' blobs. Checkpoints hold them, so that a retry has them too."""
        if self._saved:
            notes = json.loads(self._saved["notes"].numpy().tobytes())
            self.folds = [Progress(**fold) for fold in notes["folds"]]
            self._files = {n: files.section(self._saved, f"file.{n}") for n in notes["files"]}

    def run(self) -> Outcome:
        for fold in range(max(len(self.folds) - 1, 0), self.factory.task.folds):
            began = time.monotonic()
            with closing(self._start(fold)) as training:
                building = time.monotonic() - began + self.details.get("startup_seconds", 0)
                finished = self._fit(training)
                self.details |= training.facts() | training.timings(building)
                epochs = training.epochs
                if not finished:
                    epochs = self.recipe.epochs if fold else round(epochs, 2)
                    return Outcome({}, epochs, self.folds[0].inherited, self.details)
                self._finish(training, fold)
                if self._averages and fold == self.factory.task.folds - 1:
                    self._average(training)
        self._store()
        scores = [fold.epochs[-1] for fold in self.folds]
        if len(scores) > 1:
            self.details["folds"] = scores
        metrics = {name: statistics.fmean(s[name] for s in scores) for name in scores[0]}
        return Outcome(metrics | self._counts, epochs, self.folds[0].inherited, self.details)

    def weights(self) -> list[dict[str, Tensor]]:
        """List the trained weights of each fold, once `run` has finished them all."""
        return [self._files[blob_name("weights", fold)] for fold in range(len(self.folds))]

    def average(self) -> Weights | None:
        """Give the mean of the folds' weights, or None if the first fold's are to be exported."""
        mean = self._files.get(AVERAGE)
        return None if mean is None else self._files["weights"] | mean

    def _average(self, training: Training) -> None:
        factory, model = self.factory, training.engine.model
        tasks = [factory.bound(factory.task, model, fold) for fold in range(factory.task.folds)]
        if mean := checked_mean(training, tasks, self.weights()):
            self._files[AVERAGE] = mean

    def _store(self) -> None:
        """Save the finished folds' blobs, with one copy of any frozen tensor that they share."""
        saved: set[str] = set()
        for name, tensors in self._files.items():
            weights = files.Weights(tensors, frozen=sorted(self._frozen & tensors.keys()))
            for blob, content in weights.blobs(name):
                if blob not in saved:
                    saved.add(blob)
                    self.context.save_blob(blob, content, files.SUFFIX)

    def _start(self, fold: int) -> Training:
        """Set up a fold's training, from the checkpoint if there is one, or else from the donor."""
        genome, start, seed = self.job.genome, self.job.start, mix(self.job.seed, -1 - (fold << 20))
        model, donor = self.factory.network(genome, seed), None
        if self.factory.space.inputs == "tensors":
            named = model.named_parameters(remove_duplicate=False)
            self._frozen = {name for name, parameter in named if not parameter.requires_grad}
            trainable = (p.numel() for p in model.parameters() if p.requires_grad)
            self._counts = {"trainable_params": sum(trainable)}
        if not self._saved:
            self.folds.append(Progress())
            donor = self._fetch(start.blobs.get(blob_name("weights", fold)) if start else None)
        progress = self.folds[fold]
        same = start is not None and _architecture(start.genome) == _architecture(genome)
        if donor and same:
            model.load_state_dict(donor)
            progress.inherited = 1.0
        elif donor and start:
            progress.inherited = self._inherit(model, donor, start.genome)
        mode = start.mode if start and progress.inherited else None
        fits = self.recipe.fit_head and not self._saved and not (donor and self._has_head())
        teacher, pseudo = self._teachers_logits(fold)
        if fits:  # without a donor, the first fold's pass serves the others too
            passes = self.factory.task.folds - fold if donor or fold else 1
            seconds = HEAD_SHARE * self.context.seconds_left / passes
            self._heads.fit(
                Passes(self.factory, model, self.recipe, self.context, fold), seconds, pseudo
            )
        training = self.factory.start(
            model, self.recipe, seed, fold, progress, mode, self.job.budget, teacher
        )
        if self._saved:
            training.restore(self._saved)
            self._saved = None
        elif donor and start and same and mode == "continue":
            training.load(donor, self._fetch(start.blobs.get(blob_name("optimizer", fold))) or {})
        if (fits or (donor and (same or self.recipe.fit_head))) and self.recipe.flip == "auto":
            progress.flips = self._may_mirror(training)
        if progress.flips:
            training.engine.recipe = self.recipe.model_copy(update={"flip": True})
            self.details["flip"] = True
        return training

    def _teachers_logits(self, fold: int) -> tuple[_Logits | None, _Logits | None]:
        """Load all the rows and logits of the job's teacher, and those of unlabelled rows alone."""
        names = "logits", self.factory.space.data.pseudo_labels_blob
        known, pseudo = (self._fetch(self.job.teacher_blobs.get(blob_name(n, fold))) for n in names)
        if known is None or pseudo is None:
            return known, None
        self.details["pseudo_labels_used"] = len(pseudo["rows"])
        return {name: torch.cat([known[name], pseudo[name]]) for name in known}, pseudo

    def _may_mirror(self, training: Training) -> bool:
        """Test whether flipped images keep the accuracy, so that training may use flips.

        Under a deadline, a pretrained model's yes is reused for the worker's later trials.
        """
        factory = self.factory
        harmless = factory.mirrors or mirroring_is_harmless(
            training, len(factory.space.data.classes)
        )
        factory.mirrors = harmless and self.recipe.fit_head and self.context.seconds_left < math.inf
        return harmless

    def _has_head(self) -> bool:
        """Tell whether the donor's head fits this network, because both have the same depth."""
        start = self.job.start
        return start is not None and start.genome.get("depth") == self.job.genome.get("depth")

    def _inherit(self, model: nn.Module, weights: dict[str, Tensor], genome: Genome) -> float:
        """Start `model` from a donor's `weights`, and return the share of parameters inherited."""
        space = self.factory.space
        if (example := space.traced_on()) is None:
            plan = space.transfer(genome, self.job.genome)
            inherit(model, weights, plan)
            return plan.coverage
        donor = self.factory.network(genome, self.job.seed)
        inherited = transfer_and_measure(model, donor, weights, example)
        self.details |= inherited.facts()
        return inherited.share

    def _fit(self, training: Training) -> bool:
        checkpoint = partial(self._checkpoint, training)
        folds, done, timer = self.factory.task.folds, len(self.folds) - 1, None
        if (seconds := self.context.seconds_left) < math.inf:
            later_folds = max(seconds, 0) * (1 - 1 / (folds - done))
            data = self.factory.space.data
            inferred = self.job.teaches * min(data.train_size, MOST_ROWS)
            inferred += self.job.pseudo_labels * data.unlabeled_size
            if self._averages and done == folds - 1:
                checked = min(data.valid_size, 2 * CHECKED_BATCHES * self.recipe.batch_size)
                inferred += 2 * folds * checked
            timer = Timer(training, lambda: self.context.seconds_left - later_folds, inferred)
            self._teaching_seconds = timer.inference_seconds

        def after_step() -> None:
            if timer is not None:
                timer.review()
            self.context.advance((done + training.progress.step / training.steps) / folds)

        def after_epoch(metrics: dict[str, float]) -> None:
            # Only the first fold reports, so that early stopping compares like with like.
            if len(self.folds) == 1:
                self.context.report(metrics)
            if self.job.checkpoint_epochs:
                checkpoint()

        return fit(training, self.context, checkpoint, after_step, after_epoch)

    def _finish(self, training: Training, fold: int) -> None:
        engine = training.engine
        weights = engine.weights()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise diverged("some weights are not finite")
        self._files[blob_name("weights", fold)] = weights
        if self.job.keep == "state":
            self._files[blob_name("optimizer", fold)] = engine.moments()
        if self.job.teaches:
            model = engine.model
            if engine.parallel:  # a parallel engine may hold only a part of the model
                model = self.factory.network(self.job.genome, self.job.seed)
                model.load_state_dict(weights)
            self._teach(Passes(self.factory, model, self.recipe, self.context, fold), fold)
        if self._test is not None:
            scores = training.evaluate(self.factory.bound(self._test, engine.model))
            named = {f"test_{name.removeprefix('valid_')}": value for name, value in scores.items()}
            self.folds[fold].epochs[-1] |= named

    def _teach(self, passes: Passes, fold: int) -> None:
        """Keep the network's logits for its pupils, those of the unlabelled examples first."""
        deadline = time.monotonic() + self._teaching_seconds
        if self.job.pseudo_labels:
            pseudo = passes.teaching(passes.task.unlabeled, self._teaching_seconds)
            self._files[blob_name(self.factory.space.data.pseudo_labels_blob, fold)] = pseudo
            self.details["pseudo_labeled"] = len(pseudo["rows"])
        self._files[blob_name("logits", fold)] = passes.teaching(None, deadline - time.monotonic())

    def _checkpoint(self, training: Training) -> None:
        notes = {"folds": [asdict(fold) for fold in self.folds], "files": list(self._files)}
        tensors = training.state()
        tensors["notes"] = torch.frombuffer(
            bytearray(json.dumps(notes), "ascii"), dtype=torch.uint8
        )
        for name, file in self._files.items():
            tensors |= files.prefixed(f"file.{name}", file)
        self.context.save_checkpoint(files.pack(tensors))

    def _fetch(self, blob: Blob | None) -> dict[str, Tensor] | None:
        """Load a blob's tensors, or give None if any rank finds it lost or corrupt."""
        if blob is None:
            return None
        load, donors = self.context.load_blob, self.job.start.blobs if self.job.start else {}
        try:
            weights = files.Weights.read(load(blob), lambda name: load(donors[name]))
        except BlobError:
            weights = None
        tensors = None if weights is None else dict(weights.tensors)
        return None if self.factory.group.any(tensors is None)[0] else tensors


def _architecture(genome: Genome) -> Genome:
    return {name: value for name, value in genome.items() if not name.startswith("train.")}
