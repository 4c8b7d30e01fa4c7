"""What a worker sets up once and uses for every job: its stream, its ranks and its data."""

from __future__ import annotations

import importlib.util
import os

import numpy as np
import torch
from torch import nn

from evolve.core import Genome, NeuralSpace
from evolve.core.job import Placement, Workload
from evolve.errors import UsageError, missing_extra
from evolve.settings.training import TrainSettings
from evolve_trainers import data
from evolve_trainers.engine import Engine
from evolve_trainers.images import ImageTask
from evolve_trainers.parallel.group import Group
from evolve_trainers.streams import open_stream
from evolve_trainers.task import Task
from evolve_trainers.text import reading
from evolve_trainers.text.task import TextTask
from evolve_trainers.weights import initialise


class Bench:
    """Builds networks and engines for one worker process."""

    def __init__(self, workload: Workload, placement: Placement) -> None:
        if not isinstance(workload.space, NeuralSpace):
            raise UsageError("The built-in trainer needs a space derived from NeuralSpace.")
        self.space, self.settings = workload.space, workload.settings
        parallel = self.settings.parallel
        self.stream = open_stream(placement, spmd=parallel == "spmd")
        self.stream.precision(self.settings.train.precision)  # refuses one that it lacks
        self.group = Group(placement, joined=parallel in ("ddp", "deepspeed"))
        self._engine = _engine_class(parallel, placement)
        self.task = self._load_task(workload.dataset)
        torch.optim.SGD([torch.zeros(1)])  # its slow first import belongs to no trial's time

    def _load_task(self, pickled: bytes | None) -> Task:
        text = self.space.inputs == "text"
        loaded = reading.load(self.settings) if text else data.load(self.settings, pickled)
        if loaded.info.fingerprint != self.space.data.fingerprint:
            raise UsageError(
                f"The data at {self.settings.dataset} is not what the run started on. "
                "Put the original back, and resume the run."
            )
        return self._task_of(loaded)

    def load_test(self) -> Task | None:
        """A task whose validation examples are the test split. Only retraining may call this."""
        info = self.space.data
        if self.space.inputs == "text":
            texts = reading.load_test(self.settings, info)
            return None if texts is None else self._task_of(texts)
        if (images := data.load_test(self.settings, info)) is None:
            return None
        everything = data.Fold(np.arange(0), np.arange(len(images)))
        return self._task_of(data.Dataset(info, images, (everything,), crop=0, flip=False))

    def _task_of(self, loaded: data.Dataset | reading.Texts) -> Task:
        if isinstance(loaded, reading.Texts):
            return TextTask(loaded, self.stream)
        return ImageTask(loaded, self.stream)

    def recipe(self, genome: Genome) -> TrainSettings:
        return self.settings.train.with_genes("train", genome)

    def network(self, genome: Genome, seed: int) -> nn.Module:
        """A network as it starts without a donor: on the host, and so the same on every stream."""
        torch.default_generator.manual_seed(seed)
        model: nn.Module | None = self.space.published(genome)
        if model is None:
            model = self.space.build(genome)
            initialise(model, self.settings.weight_init)
        return model

    def engine(self, model: nn.Module, genome: Genome, fold: int = 0) -> Engine:
        task = self.task.bound(model, fold)
        return self._engine(
            model, task, self.recipe(genome), self.settings, self.stream, self.group
        )


def _engine_class(parallel: str | None, placement: Placement) -> type[Engine]:
    if parallel == "ddp":
        from evolve_trainers.parallel.ddp import DdpEngine

        return DdpEngine
    if parallel == "deepspeed":
        if importlib.util.find_spec("deepspeed") is None:
            raise missing_extra("deepspeed", "--parallel deepspeed")
        os.environ["DS_ACCELERATOR"] = placement.device
        if placement.ranks == 1:  # one that a launcher left behind would name another GPU
            os.environ["LOCAL_RANK"] = "0"
        from evolve_trainers.parallel.deepspeed import DeepSpeedEngine

        return DeepSpeedEngine
    return Engine
