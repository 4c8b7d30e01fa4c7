"""One attempt at one trial: each fold started, fitted and stored."""

from __future__ import annotations

import json
import statistics
from contextlib import closing
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from evolve.core import Blob, Context, Genome, Job, Outcome
from evolve_trainers import blobs
from evolve_trainers.bench import Bench
from evolve_trainers.engine import Engine
from evolve_trainers.loop import Progress, diverged, fit, mix
from evolve_trainers.schedule import Schedule
from evolve_trainers.weights import inherit


class Attempt:
    """Takes up the job's checkpoint, if it has one that can be read."""

    def __init__(self, bench: Bench, job: Job, context: Context) -> None:
        self.bench, self.job, self.context = bench, job, context
        self.details: dict[str, Any] = {}
        self._saved = self._fetch(job.checkpoint)
        self.folds: list[Progress] = []
        self._files: dict[str, dict[str, Tensor]] = {}
        """The finished folds' blobs. Checkpoints hold them, since a lost attempt's are deleted."""
        if self._saved:
            notes = json.loads(self._saved["notes"].numpy().tobytes())
            self.folds = [Progress(**fold) for fold in notes["folds"]]
            self._files = {n: blobs.section(self._saved, f"file.{n}") for n in notes["files"]}

    def run(self) -> Outcome:
        for fold in range(max(len(self.folds) - 1, 0), self.bench.task.folds):
            with closing(self._start(fold)) as engine:
                progress, steps = self.folds[fold], engine.task.steps_per_epoch(engine.recipe)
                finished = self._fit(engine, fold, steps * engine.recipe.epochs)
                self._describe(engine)
                if not finished:
                    epochs = engine.recipe.epochs if fold else round(progress.step / steps, 2)
                    return Outcome({}, epochs, self.folds[0].inherited, self.details)
                self.finish_fold(engine, fold)
        for name, tensors in self._files.items():
            self.context.save_blob(name, blobs.pack(tensors), blobs.SUFFIX)
        scores = [fold.epochs[-1] for fold in self.folds]
        if len(scores) > 1:
            self.details["folds"] = scores
        metrics = {name: statistics.fmean(s[name] for s in scores) for name in scores[0]}
        return Outcome(metrics, len(progress.epochs), self.folds[0].inherited, self.details)

    def report(self, engine: Engine, metrics: dict[str, float]) -> None:
        """After each epoch. The curves are the first fold's, so that trials' rungs compare."""
        if len(self.folds) == 1:
            self.context.report(metrics)

    def finish_fold(self, engine: Engine, fold: int) -> None:
        weights = engine.weights()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise diverged("some weights are not finite")
        self._files[_blob_name("weights", fold)] = weights
        if self.bench.settings.strategy == "pbt":
            self._files[_blob_name("optimizer", fold)] = engine.moments()

    def checkpoint(self, engine: Engine) -> None:
        notes = {"folds": [asdict(fold) for fold in self.folds], "files": list(self._files)}
        tensors = engine.state()
        tensors["notes"] = torch.frombuffer(
            bytearray(json.dumps(notes), "ascii"), dtype=torch.uint8
        )
        for name, file in self._files.items():
            tensors |= blobs.prefixed(f"file.{name}", file)
        self.context.save_checkpoint(blobs.pack(tensors))

    def _fetch(self, blob: Blob | None) -> dict[str, Tensor] | None:
        return blobs.fetch(blob, self.context, self.bench.group)

    def _seed(self, fold: int) -> int:
        return mix(self.job.seed, -1 - (fold << 20))

    def _start(self, fold: int) -> Engine:
        """The fold's engine: as the checkpoint left it, or from the donor's same fold."""
        bench, genome, start = self.bench, self.job.genome, self.job.start
        model = bench.network(genome, self._seed(fold))
        if self._saved:
            engine = bench.engine(model, genome, fold)
            engine.restore(self._saved)
            self._saved = None
            return engine
        self.folds.append(progress := Progress())
        donor = self._fetch(start.blobs.get(_blob_name("weights", fold)) if start else None)
        if start is None or donor is None:
            return bench.engine(model, genome, fold)
        if _architecture(start.genome) == _architecture(genome):
            model.load_state_dict(donor)
            progress.inherited = 1.0
            engine = bench.engine(model, genome, fold)
            if start.mode == "continue":
                engine.load(
                    donor, self._fetch(start.blobs.get(_blob_name("optimizer", fold))) or {}
                )
            return engine
        transfer = bench.space.transfer(start.genome, genome)
        inherit(model, donor, transfer)
        progress.inherited = transfer.coverage
        return bench.engine(model, genome, fold)

    def _fit(self, engine: Engine, fold: int, steps: int) -> bool:
        progress, start = self.folds[fold], self.job.start
        mode = start.mode if start and progress.inherited else None
        return fit(
            engine,
            Schedule.of(engine.recipe, steps, mode),
            progress,
            self._seed(fold),
            self.context,
            lambda: self.checkpoint(engine),
            lambda metrics: self.report(engine, metrics),
        )

    def _describe(self, engine: Engine) -> None:
        self.details |= self.bench.stream.facts() | {"precision": engine.precision}
        if engine.group.ranks > 1:
            self.details["devices"] = engine.group.ranks
        if engine.freezer.count:
            self.details["frozen_layers"] = engine.freezer.count
            self.details["frozen_cached"] = engine.cache.active


def _architecture(genome: Genome) -> Genome:
    return {name: value for name, value in genome.items() if not name.startswith("train.")}


def _blob_name(kind: str, fold: int) -> str:
    return f"{kind}-{fold}" if fold else kind
