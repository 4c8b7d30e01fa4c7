"""What a worker sets up once, and from which it makes each trial's training."""

from __future__ import annotations

import importlib.util
import os
import threading
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from evolve.core import Budget, Genome, NeuralSpace
from evolve.core.job import Placement, Workload
from evolve.errors import UsageError, missing_extra
from evolve.settings import Settings
from evolve.settings.training import TrainSettings
from evolve_trainers import data
from evolve_trainers.devices import open_device
from evolve_trainers.devices.group import Group
from evolve_trainers.parallel.ddp import DdpEngine
from evolve_trainers.parallel.norm import synchronise
from evolve_trainers.tasks.images import ImageTask
from evolve_trainers.tasks.task import Task
from evolve_trainers.tasks.text import TextTask
from evolve_trainers.text import reading
from evolve_trainers.training.engine import Engine
from evolve_trainers.training.state import Progress, Training
from evolve_trainers.weights import initialise


class TrainingFactory:
    """Holds a worker process's device, ranks and data, once for all of its trials."""

    def __init__(self, workload: Workload, placement: Placement) -> None:
        if not isinstance(workload.space, NeuralSpace):
            raise UsageError("The built-in trainer needs a space derived from NeuralSpace.")
        self.space = workload.space
        self.settings: Settings = workload.settings
        parallel = self.settings.parallel
        self.device = open_device(placement, spmd=parallel == "spmd")
        self.device.precision(self.settings.train.precision)  # refuses one that it lacks
        self.group = Group(placement, joined=parallel in ("ddp", "deepspeed"))
        self._engine = self._engine_for(parallel, placement)
        self._building = threading.Lock()
        """Libraries that load models and tokenise change process-wide state while they work."""
        self.task = self._load_task(workload.dataset)
        torch.optim.SGD([torch.zeros(1)])  # its slow first import belongs to no trial's time

    def _engine_for(self, parallel: str | None, placement: Placement) -> Callable[..., Engine]:
        if parallel != "deepspeed":
            return DdpEngine if parallel == "ddp" else Engine
        if importlib.util.find_spec("deepspeed") is None:
            raise missing_extra("deepspeed", "--parallel deepspeed")
        os.environ["DS_ACCELERATOR"] = placement.device
        if placement.ranks == 1:  # one that a launcher left behind would name another GPU
            os.environ["LOCAL_RANK"] = "0"
        from evolve_trainers.parallel.deepspeed import DeepSpeedEngine

        return partial(DeepSpeedEngine, options=self.settings.deepspeed)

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
        """A task whose validation examples are the test split. No search may call this."""
        info = self.space.data
        if self.space.inputs == "text":
            texts = reading.load_test(self.settings, info)
            return None if texts is None else self._task_of(texts)
        if (images := data.load_test(self.settings, info)) is None:
            return None
        everything = data.Fold(np.arange(0), np.arange(len(images)))
        return self._task_of(data.Dataset(info, images, (everything,), crop=0, flip=False))

    def _task_of(self, loaded: data.Dataset | reading.Texts) -> Task:
        device = self.device
        with device.trial():
            text = isinstance(loaded, reading.Texts)
            task: Task = (TextTask if text else ImageTask)(loaded, device)  # type: ignore[arg-type]
            device.wait()  # every trial's stream will read it
        return task

    def recipe(self, genome: Genome, budget: Budget | None = None) -> TrainSettings:
        recipe = self.settings.train.with_genes("train", genome)
        return recipe.model_copy(update={"epochs": budget.epochs}) if budget else recipe

    def network(self, genome: Genome, seed: int) -> nn.Module:
        """A network as it starts without a donor: on the host, and so the same on every stream."""
        with self._building, self.device.host_seeding()(seed):
            model: nn.Module | None = self.space.published(genome)
            if model is None:
                model = self.space.build(genome)
                initialise(model, self.settings.weight_init)
        return model

    def bound(self, task: Task, model: nn.Module, fold: int = 0) -> Task:
        with self._building:
            return task.bound(model, fold)

    def start(
        self,
        model: nn.Module,
        recipe: TrainSettings,
        seed: int,
        fold: int = 0,
        progress: Progress | None = None,
        mode: str | None = None,
    ) -> Training:
        """A training of the model. `mode` is that of the start from which its weights came."""
        task = self.bound(self.task, model, fold)
        if self.group.ranks > 1 and recipe.sync_norm:
            synchronise(model, self.device.torch)
        engine = self._engine(model, recipe, self.device, self.group, self.settings.max_weight)
        return Training(engine, task, seed, progress, mode)
