"""Setting up a worker's device and data once, and making each trial's training from them."""

from __future__ import annotations

import importlib.util
import math
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from evolve.core import Budget, Genome, NeuralSpace, Space
from evolve.core.job import JobSpec, Placement, Workload
from evolve.core.tensors import TensorSpace
from evolve.errors import UsageError, missing_extra
from evolve.settings import Settings
from evolve.settings.training import TrainSettings
from evolve_trainers import data
from evolve_trainers.data import tensors
from evolve_trainers.devices import open_device
from evolve_trainers.devices.cores import Cores
from evolve_trainers.devices.group import Group
from evolve_trainers.parallel.ddp import DdpEngine
from evolve_trainers.parallel.norm import synchronise
from evolve_trainers.tasks.classification import Classification
from evolve_trainers.tasks.images import ImageTask
from evolve_trainers.tasks.task import Task
from evolve_trainers.tasks.tensors import TensorTask
from evolve_trainers.tasks.text import TextTask
from evolve_trainers.text import reading
from evolve_trainers.training.engine import Engine
from evolve_trainers.training.state import Progress, Training
from evolve_trainers.weights import initialise

_Loaded = data.Dataset | reading.Texts | tensors.Pairs


def is_built_in(space: Space) -> bool:
    """Tell whether this is exactly `stages`, `micro` or `macro`, and not a user's subclass.

    Those classes set `fusable` themselves.
    """
    return bool(vars(type(space)).get("fusable"))


class TrainingFactory:
    """Holds a worker process's device, ranks and data, once for all of its trials."""

    def __init__(self, workload: Workload, placement: Placement) -> None:
        if not isinstance(workload.space, NeuralSpace):
            raise UsageError("The built-in trainer needs a space derived from NeuralSpace.")
        self.space = workload.space
        self.settings = cast(Settings, workload.settings)
        parallel = self.settings.parallel
        self.device = open_device(placement, spmd=parallel == "spmd")
        # raises if the device lacks that precision
        self.device.precision(self.settings.train.precision)
        # the other ranks wait for rank 0
        if self.settings.measures_latency and placement.rank == 0:
            self.device.cores = Cores(self.settings.model_dump_json())
        self.group = Group(placement, joined=parallel in ("ddp", "deepspeed", "pipeline"))
        self._engine = self._engine_for(parallel, placement)
        self._building = threading.Lock()
        """A lock for loading models and tokenising, which change process-wide state."""
        self.mirrors = False
        """Whether an earlier trial of this worker found that flipping the images is harmless."""
        self._dataset = workload.dataset
        self.built_in = is_built_in(self.space)
        with ThreadPoolExecutor(1) as background:
            checking = background.submit(self._check_kernels)
            self.task = self._load_task()
            checking.result()
        # Trigger the optimiser's slow first import now, so that it counts in no trial's time.
        torch.optim.SGD([torch.zeros(1)])

    def _check_kernels(self) -> None:
        """Get the device's kernels ready, if any of this run's trials could use them."""
        recipe, precision = self.settings.train, self.device.kernel_precision
        varied = {"train.kernels", "train.precision"} & self.settings.genes.keys()
        suited = recipe.kernels and recipe.precision in ("auto", "fastest", precision)
        if self.built_in and precision is not None and (suited or varied):
            self.device.check_kernels()

    def _engine_for(self, parallel: str | None, placement: Placement) -> Callable[..., Engine]:
        if parallel == "pipeline":
            from evolve_trainers.parallel.pipeline.engine import PipelineEngine
            from evolve_trainers.parallel.pipeline.stage import open_groups

            groups = open_groups(self.device.torch)
            return partial(PipelineEngine, options=self.settings.pipeline, groups=groups)
        if parallel != "deepspeed":
            return DdpEngine if parallel == "ddp" else Engine
        if importlib.util.find_spec("deepspeed") is None:
            raise missing_extra("deepspeed", "--parallel deepspeed")
        os.environ["DS_ACCELERATOR"] = placement.device
        if placement.ranks == 1:  # a LOCAL_RANK left by a launcher would name another GPU
            os.environ["LOCAL_RANK"] = "0"
        from evolve_trainers.parallel.deepspeed import DeepSpeedEngine

        return partial(DeepSpeedEngine, options=self.settings.deepspeed)

    def _load_task(self) -> Task:
        loaded: _Loaded
        if self.space.inputs == "text":
            loaded = reading.load_with_unlabeled(self.settings)
        elif self.space.inputs == "tensors":
            loaded = tensors.load(self.settings, self._dataset)
        else:
            loaded = data.load_with_unlabeled(self.settings, self._dataset)
        found, planned = loaded.info, self.space.data
        for path, differs in (
            (self.settings.dataset, found.fingerprint != planned.fingerprint),
            (
                self.settings.unlabeled,
                found.unlabeled_fingerprint not in ("", planned.unlabeled_fingerprint),
            ),
        ):
            if differs:
                raise UsageError(
                    f"The data at {path} is not what the run started on. "
                    "Put the original back, and resume the run."
                )
        return self._task_of(loaded)

    def load_test(self) -> Task | None:
        """Load the test split as a task's validation examples. No search may call this."""
        info = self.space.data
        if self.space.inputs == "text":
            texts = reading.load_test(self.settings, info)
            return None if texts is None else self._task_of(texts)
        if self.space.inputs == "tensors":
            pairs = tensors.load_test(self.settings, info, self._dataset)
            return None if pairs is None else self._task_of(pairs)
        if (images := data.load_test(self.settings, info)) is None:
            return None
        everything = data.Fold(np.arange(0), np.arange(len(images)))
        return self._task_of(data.Dataset(info, images, (everything,), crop=0, flip=False))

    def _task_of(self, loaded: _Loaded) -> Task:
        device = self.device
        with device.trial():
            task: Task
            if isinstance(loaded, tensors.Pairs):
                assert isinstance(self.space, TensorSpace)
                task = TensorTask(loaded, self.space, device)
            elif isinstance(loaded, reading.Texts):
                task = TextTask(loaded, device, one_length=self.settings.parallel == "pipeline")
            else:
                task = ImageTask(loaded, device)
            device.wait()  # every trial's stream will read it
        return task

    def recipe(self, genome: Genome, spec: JobSpec | None = None) -> TrainSettings:
        """Give the run's `train` settings, as the genome's genes and then the job change them."""
        changes = dict(spec.recipe) if spec else {}
        if spec and spec.budget:
            changes["epochs"] = math.ceil(spec.budget.epochs)
        return self.settings.train.with_genes("train", genome).model_copy(update=changes)

    def network(self, genome: Genome, seed: int) -> nn.Module:
        """Build and initialise a genome's network on the host, so that all devices start alike."""
        with self._building, self.device.host_seeding()(seed):
            model: nn.Module | None = self.space.published(genome)
            if model is None:
                model = self.space.build(genome)
                initialise(model, self.settings.weight_init)
        return model

    def bound(self, task: Task, model: nn.Module, fold: int = 0) -> Task:
        with self._building:
            return task.bound(model, fold)

    def example(self, task: Task, recipe: TrainSettings, count: int) -> Tensor:
        """Make a batch on the device that holds the data set's first input `count` times."""
        fetched = next(task.fetch([torch.zeros(count, 1, dtype=torch.int64)], recipe))
        return task.batch(list(map(self.device.send, fetched)), recipe).inputs

    def start(
        self,
        model: nn.Module,
        recipe: TrainSettings,
        seed: int,
        fold: int = 0,
        progress: Progress | None = None,
        mode: str | None = None,
        budget: Budget | None = None,
        teacher: Mapping[str, Tensor] | None = None,
    ) -> Training:
        """Set up a model's training on one fold. `mode` is `inherit` or `continue` with a donor."""
        task = self.bound(self.task, model, fold)
        if teacher is not None and isinstance(task, Classification):
            task = task.taught(teacher["rows"], teacher["logits"], seed)
        make = self._engine
        if self.settings.parallel == "pipeline":
            make = partial(make, example=self.example(task, recipe, 2))
        elif self.group.ranks > 1 and recipe.sync_norm:
            synchronise(model, self.device.torch)
        engine = make(
            model, recipe, self.device, self.group, self.settings.max_weight, self.built_in
        )
        return Training(engine, task, seed, progress, mode, budget)
