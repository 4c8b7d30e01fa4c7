"""A model that the user's own loop trains: its cost, its start, and its weights as a blob."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import safetensors.torch
import torch
from torch import Size, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from evolve.errors import UsageError
from evolve.sweeps.inheritance import TRANSFER, Summary
from evolve_trainers.weights import files
from evolve_trainers.weights.examples import beside, call, tensors_in
from evolve_trainers.weights.layout import Layout, tensors_of
from evolve_trainers.weights.tracing import trace
from evolve_trainers.weights.transfer import transfer

_LAYOUT = "evolve_layout"


class TrackedModel:
    def __init__(self, model: Any, example: Any) -> None:
        if not isinstance(model, nn.Module) or not tensors_in(example):
            raise UsageError(
                f"inherit was given a {type(model).__name__} and a {type(example).__name__}. Give "
                "a torch.nn.Module and one batch of its inputs: a tensor, a tuple of arguments or "
                "a dict of keywords."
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
        self._example = example
        self._cost = self._count()  # first, since a pass gives lazy modules their shapes
        self._layout = trace(model, example)

    def _count(self) -> dict[str, int]:
        cost, first = {}, tensors_in(self._example)[0]
        fused = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
        with suppress(Exception):  # the trace fails too, and says why
            with FlopCounterMode(display=False, custom_mapping=fused) as counter:
                call(self._model, beside(self._model, self._example))
            cost["flops"] = counter.get_total_flops() // 2 // (len(first) if first.dim() else 1)
        return cost | {"params": sum(p.numel() for p in self._model.parameters())}

    def start_from(self, donor: bytes | None) -> Summary:
        """`donor` is what another's `pack` gave."""
        summary, why = Summary(0.0, self._cost, {TRANSFER: "none"}), self._layout.untraced
        if why is not None:
            summary.warnings.append(
                f"The model could not be traced on the example ({why}), so its tensors are "
                "inherited by name and shape."
            )
        if donor is None:
            return summary
        header = json.loads(donor[8 : 8 + int.from_bytes(donor[:8], "little")])
        layout = Layout.model_validate_json(header["__metadata__"][_LAYOUT])
        weights = safetensors.torch.load(donor)
        inherited = transfer(self._model, self._layout, weights, layout, self._example)
        summary.share, summary.details = inherited.share, inherited.facts()
        if self._ranks is not None:  # new norms have learnt from each rank's own example
            for tensor in tensors_of(self._model).values():
                torch.distributed.broadcast(tensor.detach(), group=self._ranks, group_src=0)
        return summary

    def pack(self) -> bytes:
        """A safetensors file of its state. Raises ValueError if that is of no use to a child."""
        # Checked first, since gathering shards would wait for ranks that have ended.
        if any(hasattr(p, "placements") or not p.numel() for p in self._model.parameters()):
            raise ValueError("they are sharded over processes")
        weights = {name: files.on_host(t) for name, t in tensors_of(self._model).items()}
        if not all(parameter.isfinite().all() for parameter in self._model.parameters()):
            raise ValueError("some are not finite")
        metadata = {"evolve_format": files.FORMAT, _LAYOUT: self._layout.model_dump_json()}
        return safetensors.torch.save(weights, metadata=metadata)


def _attention_flops(query: Size, key: Size, value: Size, *_: Any, **__: Any) -> int:
    """torch's counter has no formula for the CPU's kernel."""
    return int(sdpa_flop_count(query, (*query[:2], *key[2:]), (*query[:2], *value[2:])))
