"""The space of a user's own `build` function and `genes`."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from evolve.core import DataInfo, Gene, Genome
from evolve.core.genes import assemble, check_declarations
from evolve.core.tensors import FEW_NETWORKS, TensorSpace, definition, users_fault
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve.settings.overrides import known_keys
from evolve.sweeps.packing import made_up_batch, shapes_in, take_packed_inputs
from evolve_spaces.module import ModuleSpace
from evolve_spaces.tracing import Trace

_log = logging.getLogger("evolve")

_MOST_LISTED = 64
"""If a space has at most this many genomes, all are built in the check before a run."""
_RANDOM_PROBES = 12
_MOST_DRAWS = 300
_MOST_LEVELS = 12
"""A gene with more values than this is checked only at its lowest, middle and highest."""
_OF_CLASSIFIERS = (
    *("label_smoothing", "focal_gamma", "mixup", "drop_path", "auxiliary_weight"),
    *("crop", "flip", "cutout", "head_lr_scale"),
)
_OF_ANY_DATA = ("data.valid_share", "data.folds", "data.limit", "data.duplicates")


class _Declined(Exception):
    """Raised when the user's `build` returns None to skip a genome."""


class OwnSpace(TensorSpace, ModuleSpace):
    """The search space of the user's `build(genome)`, which returns a module or None to skip it."""

    objectives = ("valid_loss", "flops")
    defaults: ClassVar[Mapping[str, Any]] = {
        "train.optimizer": "adamw",
        "train.lr": 3e-3,
        "train.weight_decay": 0.01,
        "train.batch_size": 32,
        "train.precision": "fp32",  # bf16 has under three digits, too few for a regression's output
    }
    unused: ClassVar[frozenset[str]] = frozenset(
        {"models", *(f"train.{name}" for name in _OF_CLASSIFIERS)}
        | {key for key in known_keys() if key.startswith(("network.", "pretrained.", "data."))}
    ) - {*_OF_ANY_DATA}

    def __init__(self, settings: Settings, data: DataInfo, given: Mapping[str, Any] = {}) -> None:
        super().__init__(settings, data, given)
        self.genes = settings.own_genes()
        check_declarations(self.genes)
        scores = [f"valid_{name}" for name in ("loss", *settings.metrics)]
        self.metrics = (*scores, "train_loss", "latency_ms", "trainable_params")
        self._invalid: set[str] = set()
        self._signatures: dict[str, str] = {}
        self._warned = False

    def _own(self, genome: Genome) -> Genome:
        return {gene.name: genome[gene.name] for gene in self.genes if gene.name in genome}

    def build(self, genome: Genome) -> nn.Module:
        model: Any = self.builder(self._own(genome))
        if model is None:
            raise _Declined("build returns None for it")
        if not isinstance(model, nn.Module):
            raise UsageError(
                f"build returned a {type(model).__name__}. Return a torch.nn.Module."
                + definition(self.builder)
            )
        take_packed_inputs(model, self.data.input_form)
        if any(map(nn.parameter.is_lazy, model.parameters())):  # an optimiser needs their shapes
            with torch.no_grad():
                model.eval()(self.example())
                if any(map(nn.parameter.is_lazy, model.parameters())):  # they only run in training
                    model.train()(torch.cat([self.example()] * 2))
            model.train()
        # Channels-last maps would break `x.view`, and a 3-D convolution cannot have them.
        vars(model)["keeps_layout"] = True
        return model

    def example(self) -> torch.Tensor:
        return self._made_up(1) if self.data.input_form else super().example()

    def traced_on(self) -> torch.Tensor | None:
        return self._made_up(8) if self.data.input_form else super().traced_on()

    def _made_up(self, rows: int) -> torch.Tensor:
        batch: torch.Tensor = made_up_batch(self.data.input_form, self.data.tensor_dtype, rows)
        return batch

    def trace(self, genome: Genome) -> Trace:
        _ = self.builder  # imported now, or its module's own tensors would be meta tensors
        return super().trace(genome)

    def _builds(self, genome: Genome) -> bool:
        """Say whether `build` gives a network. Raise UsageError if it or a forward pass fails."""
        form = self.data.input_form
        shape = shapes_in(form) if form else [1, *self.data.input_shape]
        doing = f"Building {json.dumps(self._own(genome))} and running it on the shape {shape}"
        with users_fault(doing, self.builder):
            try:
                cost = self.cost(genome)
            except _Declined:
                return False
        objectives = self.settings.objectives or self.objectives
        if "flops" not in cost and "flops" in (name.partition(":")[0] for name in objectives):
            raise UsageError(
                f"The FLOPs of {json.dumps(self._own(genome))} cannot be counted, since evolve has "
                f"no formula for {self.trace(genome).work.unknown}. Name other objectives, such as "
                "valid_loss,params."
            )
        return True

    def valid(self, genome: Genome) -> bool:
        if (key := json.dumps(self._own(genome))) in self._invalid:
            return False
        try:
            if self._builds(genome):
                return True
        except UsageError as fault:  # a fault that the first checks missed must not end a search
            if not self._warned:
                _log.warning("%s\nGenomes that fail to build are left out.", fault)
            self._warned = True
        self._invalid.add(key)
        return False

    def slow_to_cost(self) -> bool:
        return self.size() > FEW_NETWORKS

    def signature(self, genome: Genome) -> str:
        """Return a hash that is equal for genomes that build the same network."""
        if (key := json.dumps(self._own(genome))) not in self._signatures:
            self._signatures[key] = self.trace(genome).signature()
        return self._signatures[key]

    def canonical(self, genome: Genome) -> Any:
        return self.signature(genome) if self.valid(genome) else self._own(genome)

    def probes(self) -> list[Genome]:
        rng = np.random.default_rng(0)
        ends = [assemble(self.genes, partial(_at, unit)) for unit in (0.0, 1.0)]
        bases = list(filter(self._builds, ends))
        drawn = filter(self._builds, (self.sample(rng) for _ in range(_MOST_DRAWS)))
        if self.size() <= _MOST_LISTED:
            bases += filter(self._builds, self.genomes())
        else:
            bases += islice(drawn, _RANDOM_PROBES)
        if not bases:
            raise UsageError(
                "build returned None for every genome that was tried. Return the model."
                + definition(self.builder)
            )
        for gene in self.genes:
            counts = (len(set(self._variants(base, gene))) for base in bases)
            if len(gene.levels or "many") > 1 and not any(count > 1 for count in counts):
                self._report_idle(gene)
        return bases[:2]

    def _variants(self, base: Genome, varied: Gene) -> Iterator[str]:
        levels = varied.levels
        if levels is None or len(levels) > _MOST_LEVELS:
            levels = [varied.from_unit(unit) for unit in (0.0, 0.5, 1.0)]
        for value in levels:
            known = base | {varied.name: value}
            genome = assemble(self.genes, partial(_known_or_middle, known))
            if self._builds(genome):
                yield self.signature(genome)

    def _report_idle(self, gene: Gene) -> None:
        idle = f"The gene {gene.name} changed nothing in the networks that were built to check it."
        if f"train.{gene.name}" in known_keys():
            raise UsageError(f"{idle} To search that setting, call the gene train.{gene.name}.")
        _log.warning("%s Genomes that build the same network count as one.", idle)


def _at(unit: float, gene: Gene) -> Any:
    return gene.from_unit(unit)


def _known_or_middle(known: Genome, gene: Gene) -> Any:
    return known.get(gene.name, gene.from_unit(0.5))
