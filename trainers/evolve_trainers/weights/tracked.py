"""Count, start and store a model that the user's own loop trains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from evolve.core.trial import WEIGHT_CHANGE
from evolve.errors import UsageError
from evolve.plugins import FLOP_COUNTER, load_reference
from evolve.sweeps.inheritance import TRANSFER, Summary
from evolve_trainers.weights import examples, files
from evolve_trainers.weights.difference import difference_from_record, record_outputs
from evolve_trainers.weights.layout import Layout, tensors_of
from evolve_trainers.weights.tracing import trace
from evolve_trainers.weights.transfer import transfer

_LAYOUT = "evolve_layout"
_OUTPUTS = "evolve_outputs"
_SAMPLE_SIZE = 256


class TrackedModel:
    """Wraps a user's model to count its cost, load a donor's weights into it, and store it."""

    def __init__(self, model: Any, example: Any) -> None:
        if not isinstance(model, nn.Module) or not examples.tensors_in(example):
            raise UsageError(
                f"inherit was given a {type(model).__name__} and a {type(example).__name__}. Give "
                "a torch.nn.Module and one batch of its inputs: a tensor, or tuples, lists, "
                "mappings and dataclasses that hold tensors."
            )
        self._ranks = None
        while True:  # the stored names are the plain model's
            if isinstance(model, DistributedDataParallel):
                self._ranks = model.process_group
            if isinstance(model, DistributedDataParallel | nn.DataParallel):
                model = model.module
            elif "_orig_mod" in model._modules:  # torch.compile's
                model = model._orig_mod
            else:
                break
        self._model: nn.Module = model
        self._example = examples.as_arguments(model, example)
        examples.initialise_lazy_layers(model, self._example)
        self._warnings: list[str] = []
        self._cost = self._count()
        self._layout = trace(model, self._example)
        self._copier = files.Copier()
        self._summary: Summary | None = None
        self._at_start: dict[str, Tensor] = {}
        self._changes_at_step: int | None = None
        self._norms = {
            name: module
            for name, module in model.named_modules()
            if getattr(module, "track_running_stats", False)
        }
        self._statistics_at_step: dict[str, Tensor] = {}

    def with_example(self) -> tuple[nn.Module, Any]:
        """Give the plain model, without DDP or compilation, and the arguments of its example."""
        return self._model, self._example

    def _parameters(self) -> list[Tensor]:
        """List the model's parameters, without those of lazy layers that have never run."""
        return [parameter for parameter in self._model.parameters() if not is_lazy(parameter)]

    def _count(self) -> dict[str, int]:
        """Count the parameters and, where they can be known, the FLOPs for one example."""
        cost: dict[str, int] = {}
        counter = load_reference(FLOP_COUNTER)(self._model.buffers())
        with suppress(Exception):  # the trace fails too, and says why
            with counter:
                examples.run(self._model, self._example)
            cost = counter.count.cost([t.shape for t in examples.tensors_in(self._example)])
        if counter.count.unknown:
            self._warnings.append(
                f"The model has no flops, since evolve has no formula for {counter.count.unknown}. "
                "To use them, report flops yourself."
            )
        return cost | {"params": sum(p.numel() for p in self._parameters())}

    def start_from(self, donor: bytes | None, fetch: files.Fetch = lambda _: None) -> Summary:
        """Inherit a donor's weights in place, from its main blob and the shared ones by `fetch`."""
        summary = self._summary = self._inherit(donor, fetch)
        self._at_start = _sampled(
            {n: p for n, p in self._model.named_parameters() if not is_lazy(p)}
        )
        return summary

    def _inherit(self, donor: bytes | None, fetch: files.Fetch) -> Summary:
        summary = Summary(0.0, self._cost, {TRANSFER: "none"}, list(self._warnings))
        if (why := self._layout.untraced) is not None:
            summary.warnings.append(
                f"The model could not be traced on the example ({why}), so its tensors are "
                "inherited by name and shape."
            )
        if donor is None or (stored := files.Weights.read(donor, fetch)) is None:
            return summary
        weights, metadata = dict(stored.tensors), stored.metadata
        layout = Layout.model_validate_json(metadata[_LAYOUT])
        inherited = transfer(self._model, self._layout, weights, layout, self._example)
        if self._ranks is not None:  # new norms have learnt from each rank's own example
            for tensor in tensors_of(self._model).values():
                torch.distributed.broadcast(tensor.detach(), group=self._ranks, group_src=0)
        if record := metadata.get(_OUTPUTS):
            measured = difference_from_record(self._model, self._example, record)
            inherited = inherited._replace(difference=measured)
        summary.share, summary.details = inherited.share, inherited.facts()
        return summary

    def trainable_params(self) -> int:
        """Count the parameters that are not frozen now."""
        return sum(parameter.numel() for parameter in self._parameters() if parameter.requires_grad)

    def copy(self) -> files.Weights:
        """Copy the model's weights as they are now to the host."""
        return self._copier.copy(tensors_of(self._model))

    @torch.no_grad()
    def note_step(self) -> None:
        """Remember the norms' statistics after an optimiser's step, before a batch moves them."""
        self._changes_at_step = self._changes()
        statistics = {
            name: buffer
            for prefix, norm in self._norms.items()
            for name, buffer in norm.named_buffers(prefix, recurse=False)
            if not is_lazy(buffer)
        }
        if statistics:  # one fused operation copies them all
            copies = torch._foreach_mul(list(statistics.values()), 1)
            self._statistics_at_step = dict(zip(statistics, copies, strict=True))

    def copy_at_step(self) -> files.Weights:
        """Copy the weights to the host, with the norms' statistics as `note_step` found them."""
        tensors = tensors_of(self._model)
        return self._copier.copy(
            {n: self._statistics_at_step.get(n, t) for n, t in tensors.items()}
        )

    def changed_since_step(self) -> bool:
        """Return whether code has written to the weights since `note_step`, as by loading some."""
        return self._changes_at_step != self._changes()

    def _changes(self) -> int:
        """Return torch's count of the writes to the first parameter, which stands for them all."""
        first = next(self._model.parameters(), None)
        return 0 if first is None or is_lazy(first) or first.is_inference() else first._version

    def blobs(self, name: str, earlier: files.Weights | None = None) -> Iterator[tuple[str, bytes]]:
        """Serialise an `earlier` copy of the weights, or the present ones, with their layout.

        Raises ValueError if the weights are of no use to a child.
        """
        present = self.copy()
        weights = earlier or present
        metadata = {_LAYOUT: self._layout.model_dump_json()}
        if not (weights.fault or present.fault):
            self._exchange(present, weights)
            if record := record_outputs(self._model, self._example):
                metadata[_OUTPUTS] = record
            self._exchange(weights, present)
            self._note_change(weights)
        return replace(weights, metadata=metadata).blobs(name)

    def _note_change(self, weights: files.Weights) -> None:
        """Add to the summary the root mean square of how far training has moved the weights."""
        names = self._at_start.keys() & weights.tensors.keys() - set(weights.frozen)
        now = _sampled({name: weights.tensors[name] for name in names})
        moves = [now[n] - self._at_start[n] for n in now if now[n].shape == self._at_start[n].shape]
        if moves and self._summary is not None:
            change = torch.cat(moves).square().mean().sqrt().item()
            self._summary.details[WEIGHT_CHANGE] = float(f"{change:.3g}")

    @torch.inference_mode()
    def _exchange(self, present: files.Weights, wanted: files.Weights) -> None:
        """Load the `wanted` weights into the model, skipping those that equal `present`."""
        for name, tensor in tensors_of(self._model).items():
            old, new = present.tensors.get(name), wanted.tensors.get(name)
            if old is None or new is None or new is old or new.shape != old.shape:
                continue
            if not torch.equal(new, old):
                tensor.copy_(new)


def _sampled(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy a few evenly spaced values of each tensor to the host. Sharded ones are left out."""
    return {
        name: files.on_host(tensor.flatten()[:: tensor.numel() // _SAMPLE_SIZE + 1]).float()
        for name, tensor in sorted(tensors.items())
        if not (tensor.is_meta or hasattr(tensor, "placements"))
    }
