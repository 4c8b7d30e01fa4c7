"""DeepSpeed's ZeRO: optimiser state, gradients and parameters sharded over the ranks."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import deepspeed
import torch
from deepspeed import utils as sharded
from torch import Tensor, nn

from evolve.settings.deepspeed import without_auto
from evolve_trainers.engine import Engine, on_host
from evolve_trainers.optimizers import MOMENTS

# The optimiser is torch's, so no op is needed, and building one takes minutes and a compiler.
deepspeed.ops.__compatible_ops__ = {}

_OURS = ("optimizer", "scheduler", "fp16", "bf16", "train_batch_size")
"""Keys of a user's config that have become settings of the recipe."""


class DeepSpeedEngine(Engine):
    caches = False  # ZeRO-3 plans its prefetching by the order in which all layers run

    def _place(self, model: nn.Module) -> nn.Module:
        return model.to(self.stream.device)  # ZeRO flattens parameters, whatever their layout

    def _start_optimizer(self) -> None:
        self._wrapped, *_ = deepspeed.initialize(
            model=self.model, optimizer=self._optimizer, config=self._config()
        )
        self._zero: Any = self._wrapped

    def _wrap(self) -> nn.Module:
        return self._wrapped

    def _config(self) -> dict[str, Any]:
        options, recipe = self.settings.deepspeed, self.recipe
        own = {k: v for k, v in without_auto(options.config or {}).items() if k not in _OURS}
        zero: dict[str, Any] = {"stage": options.stage}
        if options.offload:
            zero["offload_optimizer"] = {"device": "cpu"}
        # The default buckets hold 5e8 numbers each, however small the model.
        bucket = min(sum(p.numel() for p in self.model.parameters()), 50_000_000)
        zero |= {"reduce_bucket_size": bucket, "allgather_bucket_size": bucket + bucket % 2}
        per_pass = recipe.batch_size // (self.group.ranks * recipe.accumulate)
        config = own | {
            "zero_optimization": zero | own.get("zero_optimization", {}),
            "train_micro_batch_size_per_gpu": per_pass,
            "gradient_accumulation_steps": recipe.accumulate,
            "gradient_clipping": recipe.grad_clip,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
        }
        if self.precision != "fp32":  # its own bf16 and fp16 modes fail on batch norms
            dtype = {"bf16": "bfloat16", "fp16": "float16"}[self.precision]
            config["torch_autocast"] = {"enabled": True, "dtype": dtype}
        return config

    def _autocast(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _backward(self, loss: Tensor, last: bool) -> None:
        self._zero.backward(loss * self.recipe.accumulate)  # which it divides by
        if not last:
            self._zero.step()  # only counts the pass

    def _update(self) -> None:
        self._zero.step()
        # ZeRO 1 and 2 look for the moments once, when only the first parameter group has any.
        if self._zero.global_steps == 1 and self._zero.zero_optimization_stage() in (1, 2):
            self._zero.optimizer._relink_hp_params_optimizer_state()

    def _whole(self, parameter: Tensor, changed: bool = False) -> AbstractContextManager[Any]:
        gathered: AbstractContextManager[Any] = deepspeed.zero.GatheredParameters(
            parameter, modifier_rank=0 if changed else None
        )
        return gathered

    def _clip_weights(self, limit: float) -> None:
        for parameter in self._parameters.values():
            self._set(parameter, self._get(parameter).clamp(-limit, limit))

    def _get(self, parameter: Tensor) -> Tensor:
        with self._whole(parameter):
            return parameter.detach().clone()

    @torch.no_grad()
    def _set(self, parameter: Tensor, value: Tensor) -> None:
        """Both copies of a parameter: the model's, and the optimiser's share."""
        value = value.to(self.stream.device)
        with self._whole(parameter, changed=True):
            parameter.copy_(value)
        if parameter.requires_grad:
            sharded.safe_set_full_fp32_param(parameter, value)

    def weights(self) -> dict[str, Tensor]:
        # One at a time, since all at once may not fit. A plain state_dict would hold shards.
        return {
            name: on_host(self._get(tensor) if isinstance(tensor, nn.Parameter) else tensor)
            for name, tensor in self.model.state_dict(keep_vars=True).items()
        }

    def _load_weights(self, weights: Mapping[str, Tensor]) -> None:
        for name, tensor in self.model.state_dict(keep_vars=True).items():
            if isinstance(tensor, nn.Parameter):
                self._set(tensor, weights[name])
            else:
                tensor.copy_(weights[name])

    def _moments(self) -> tuple[str, ...]:
        plain_sgd = self.recipe.optimizer == "sgd" and not self.recipe.momentum
        return () if plain_sgd else MOMENTS[self.recipe.optimizer]

    def moments(self) -> dict[str, Tensor]:
        stepped = next(iter(self._optimizer.state.values()), None)
        if not (stepped and self._zero.global_steps):
            return {}
        state = {}
        for name, parameter in self._parameters.items():
            for key in self._moments():
                moment = sharded.safe_get_full_optimizer_state(parameter, key)
                state[f"{name}.{key}"] = on_host(moment)
            if "step" in stepped:
                state[f"{name}.step"] = on_host(stepped["step"])
        return state

    def load(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> None:
        if moments:  # DeepSpeed has nowhere to put them before its first step
            self.model.train()
            self.step(next(self.updates(seed=0)), lr=0.0, seed=0)
            self.take_loss()
        self._load_weights(weights)
        for name, parameter in self._parameters.items():
            for key in self._moments():
                if (moment := moments.get(f"{name}.{key}")) is not None:
                    sharded.safe_set_full_optimizer_state(
                        parameter, moment.to(self.stream.device), key
                    )
        steps = [moment for name, moment in moments.items() if name.endswith(".step")]
        for state in self._optimizer.state.values():
            if steps and "step" in state:
                state["step"].copy_(steps[0])

    def close(self) -> None:
        self._zero.destroy()
        vars(self).clear()
        gc.collect()  # its hooks make cycles that hold the whole model
