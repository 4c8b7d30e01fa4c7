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

from evolve.settings.deepspeed import DeepSpeedSettings, without_auto
from evolve_trainers.devices.depthwise import speed_up_depthwise
from evolve_trainers.training.engine import Engine
from evolve_trainers.training.optimizers import MOMENTS, make_optimizer
from evolve_trainers.weights.files import on_host

# The optimiser is torch's, so none of DeepSpeed's compiled ops is needed. Building one takes
# minutes and a compiler.
deepspeed.ops.__compatible_ops__ = {}

_FIRST_SCALE = 2.0**16
_OURS = ("optimizer", "scheduler", "fp16", "bf16", "train_batch_size")
"""The keys of a user's DeepSpeed config that are dropped, because `train` settings hold them."""


class DeepSpeedEngine(Engine):
    parallel = lazy_moments = True
    takes_kernels = False  # ZeRO-3 gathers a parameter when its module is called
    caches = False  # ZeRO-3 plans its prefetching by the order in which all layers run

    def __init__(self, *arguments: Any, options: DeepSpeedSettings) -> None:
        self._options = options
        super().__init__(*arguments)

    def _place(self, model: nn.Module) -> nn.Module:
        # ZeRO flattens parameters, whatever their layout.
        return speed_up_depthwise(model.to(self.device.torch))

    def _make_optimizer(self) -> torch.optim.Optimizer:
        optimizer = make_optimizer(self.model, self.recipe, fused=False)
        self._zero, *_ = deepspeed.initialize(
            model=self.model, optimizer=optimizer, config=self._config()
        )
        # DeepSpeed's scaler for autocast unscales only after clipping, which leaves almost no
        # gradient. ZeRO's own loss scale is undone before clipping, so that one is used, and
        # adjusted in `update`.
        self._zero.optimizer.torch_autocast_gradscaler = None
        return optimizer

    def rewrap(self) -> None:
        self._wrapped = self._zero

    def _config(self) -> dict[str, Any]:
        options, recipe = self._options, self.recipe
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

    def autocast(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def backward(self, loss: Tensor, last: bool) -> None:
        if self._scaling:
            self._zero.optimizer.custom_loss_scaler = True
            self._zero.optimizer.external_loss_scale = self._scaler.get_scale()
        self._zero.backward(loss * self.recipe.accumulate)  # DeepSpeed divides by this factor
        if not last:
            self._zero.step()  # only counts the pass

    def update(self) -> None:
        zero, fresh = self._zero, not any(self._optimizer.state.values())
        zero.step()
        if scaler := self._scaler.state_dict():
            steps = scaler["_growth_tracker"] + 1
            if zero.optimizer.overflow:  # and the step was skipped
                self._set_scale(scaler["scale"] / 2, 0)
            else:
                grown, steps = divmod(steps, scaler["growth_interval"])
                self._set_scale(scaler["scale"] * (1 + grown), steps)
        # ZeRO 1 and 2 look for the moments once, when only the first parameter group has any.
        if fresh and zero.zero_optimization_stage() in (1, 2):
            zero.optimizer._relink_hp_params_optimizer_state()
        if (limit := self._max_weight) is not None:
            for parameter in self._parameters.values():
                self._set(parameter, self._get(parameter).clamp(-limit, limit))

    def set_rate(self, lr: float) -> None:
        super().set_rate(lr)
        # The step at a rate of 0, which allocates the optimiser's state, must not be skipped.
        if self._scaling and not lr:
            self._set_scale(1.0, 0)

    def _whole(self, parameter: Tensor, changed: bool = False) -> AbstractContextManager[Any]:
        gathered: AbstractContextManager[Any] = deepspeed.zero.GatheredParameters(
            parameter, modifier_rank=0 if changed else None
        )
        return gathered

    def _get(self, parameter: Tensor) -> Tensor:
        with self._whole(parameter):
            return parameter.detach().clone()

    @torch.no_grad()
    def _set(self, parameter: Tensor, value: Tensor) -> None:
        """Write `value` to a parameter, both in the model and in the optimiser's sharded copy."""
        value = value.to(self.device.torch)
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
        if self._scaling:
            self._set_scale(_FIRST_SCALE, 0)
        self._load_weights(weights)
        for name, parameter in self._parameters.items():
            for key in self._moments():
                if (moment := moments.get(f"{name}.{key}")) is not None:
                    sharded.safe_set_full_optimizer_state(
                        parameter, moment.to(self.device.torch), key
                    )
        steps = [moment for name, moment in moments.items() if name.endswith(".step")]
        for state in self._optimizer.state.values():
            if steps and "step" in state:
                state["step"].copy_(steps[0])

    def close(self) -> None:
        self._zero.destroy()
        vars(self).clear()
        gc.collect()  # its hooks make cycles that hold the whole model
