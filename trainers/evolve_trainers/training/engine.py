"""Hold a model and its optimiser on a device, and run their passes and updates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.devices import Device
from evolve_trainers.devices.cpu import DTYPES, Seeding
from evolve_trainers.devices.group import Group
from evolve_trainers.freezing import Freezer
from evolve_trainers.tasks.task import Batch, Task
from evolve_trainers.training.batching import Batching
from evolve_trainers.training.muon import Packing
from evolve_trainers.training.optimizers import fresh_state, make_optimizer
from evolve_trainers.weights.files import on_host, prefixed, section

Serving = Callable[[Tensor], AbstractContextManager[Any]]
"""A function from a batch's rows to a context in which frozen layers' outputs are cached."""


class Engine:
    """Runs a model's passes and updates, on tensors alone and without waiting for the device.

    It knows nothing of epochs. The parallel modes are subclasses, and all ranks of a worker
    must make the same calls.
    """

    parallel = False
    """Whether a parallel library hooks into the step, which rules out capturing it as a graph."""
    caches = True
    """Whether frozen layers' outputs may be cached."""
    takes_kernels = True
    """Whether a kernel may use a module's parameters without calling the module."""
    lazy_moments = False
    """Whether the optimiser allocates its state at its first step, and cannot load any before."""

    def __init__(
        self,
        model: nn.Module,
        recipe: TrainSettings,
        device: Device,
        group: Group,
        max_weight: float | None = None,
        built_in: bool = False,
    ) -> None:
        """Put the model on the device, and build its optimiser.

        `built_in` says that the model comes from `stages`, `micro` or `macro`.
        """
        self.recipe, self.device, self.group, self.built_in = recipe, device, group, built_in
        self._max_weight = max_weight
        self.precision = device.precision_for(model, recipe.precision)
        self.compiled = recipe.compile and not device.traces
        # The model moves first: on XLA an optimiser made earlier would train nothing.
        self.model = self._place(model)
        self._kernel_facts = self._apply_kernels()
        self.freezer = Freezer(self.model, recipe)
        self._parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self._scaler = torch.GradScaler(device.torch.type, enabled=self.precision == "fp16")
        self._optimizer = self._make_optimizer()
        plain = device.fused and not (self.parallel or self.compiled)
        self._batching = Batching(self.model, DTYPES[self.precision]) if plain else None
        self.rewrap()

    @property
    def replicas(self) -> int:
        """How many copies of the model share each batch."""
        return self.group.ranks

    @property
    def replica(self) -> int:
        """The number of the model's copy that this rank works on."""
        return self.group.rank

    @property
    def pass_size(self) -> int:
        """The number of examples in one forward pass of training on this rank."""
        return max(self.recipe.batch_size // (self.replicas * self.recipe.accumulate), 1)

    @property
    def capturable(self) -> bool:
        """Whether the device, the recipe and the parallel mode allow a step to be captured."""
        wanted = self.device.capture is not None and self.recipe.capture != "never"
        return wanted and not (self.parallel or self.compiled)

    @property
    def rate_scales(self) -> list[float]:
        """What the learning rate is multiplied by for each of the optimiser's groups."""
        return [group["lr_scale"] for group in self._optimizer.param_groups]

    def facts(self) -> dict[str, Any]:
        """Give the precision and the kernels in use, for the trial's details."""
        return {"precision": self.precision} | self._kernel_facts

    def seeding(self) -> Seeding:
        """Return a way to seed the model's random draws, or a no-op if it makes none.

        Beside other trials a generator watches every operator, which slows a first step down.
        """
        if self.built_in and not self.recipe.drop_path:
            return lambda seed: nullcontext()
        return self.device.seeding()

    def batch(self, task: Task, fetched: Sequence[Tensor]) -> Batch:
        """Make the task's batch from what was sent to the device."""
        inputs, targets, rows = task.batch(fetched, self.recipe)
        return Batch(self.device.shard(inputs), self.device.shard(targets), rows)

    def layout(self) -> dict[str, Any] | None:
        """Describe a pipeline's stages and replicas, or return None if there is no pipeline."""
        return None

    def rewrap(self) -> None:
        """Wrap the model for compiling or parallel training, again after more layers freeze."""
        self._wrapped = self._compiled(self.model)

    def set_rate(self, lr: float) -> None:
        """Set the next step's learning rate. Call it outside the step, which a graph repeats."""
        for group in self._optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr * group["lr_scale"])
            else:
                group["lr"] = lr * group["lr_scale"]

    def autocast(self) -> AbstractContextManager[Any]:
        return self.device.autocast(self.precision)

    def forward(self, inputs: Tensor) -> Any:
        batching = self._batching if torch.is_grad_enabled() else None
        with batching.forward() if batching else nullcontext(), self.autocast():
            return self._wrapped(inputs)

    def front(self, inputs: Tensor) -> Any:
        """Run this rank's part of the unwrapped model, frozen layers included, on `inputs`."""
        return self.model(inputs)

    def infer(self, batch: Batch, serving: Serving) -> Any:
        with serving(batch.rows):
            return self.forward(batch.inputs)

    def learn(
        self, batch: Batch, serving: Serving, loss: Callable[[Any, Batch], Tensor], last: bool
    ) -> Tensor:
        """Run one of an update's passes, forward and backward, and return its loss."""
        with self.accumulating(last):
            value = loss(self.infer(batch, serving), batch)
            self.backward(value, last)
        return value.detach()

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Give the context for one of an update's forward and backward passes."""
        return nullcontext()

    def backward(self, loss: Tensor, last: bool) -> None:
        self._scaler.scale(loss).backward()

    def update(self) -> None:
        self._scaler.unscale_(self._optimizer)
        self.freezer.observe()
        learning = self._learning()
        if self.recipe.grad_clip:
            self._clip(learning)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        if self._max_weight is not None and learning:
            with torch.no_grad():
                torch._foreach_clamp_min_(learning, -self._max_weight)
                torch._foreach_clamp_max_(learning, self._max_weight)

    def discard_update(self) -> None:
        """Clear the gradients and loss scaler's state of an update that an error interrupted."""
        self._optimizer.zero_grad()
        if self._scaler.is_enabled():
            self._scaler._per_optimizer_states.clear()

    def live(self) -> dict[str, list[Tensor]]:
        """List every tensor that an update may change in place, by kind."""
        scaler = (self._scaler._scale, self._scaler._growth_tracker) if self._scaling else ()
        return {
            "weights": list(self._parameters.values()),
            "buffers": list(self.model.buffers()),
            "optimiser's state": list(self._live_moments().values()),
            "gradients' norms": [self.freezer.norms],
            "loss scale": [tensor for tensor in scaler if tensor is not None],
        }

    def weights(self) -> dict[str, Tensor]:
        """Copy the model's whole tensors to the host."""
        return {name: on_host(tensor) for name, tensor in self.model.state_dict().items()}

    def moments(self) -> dict[str, Tensor]:
        """Copy the optimiser's whole state to the host."""
        return {name: on_host(tensor) for name, tensor in self._live_moments().items()}

    @torch.no_grad()
    def load(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> None:
        """Load weights and optimiser state that were saved by an engine on any devices."""
        for name, tensor in self._own_weights().items():
            tensor.copy_(weights[name])
        for name, tensor in self._live_moments().items():
            if name in moments:
                tensor.copy_(moments[name])

    def state(self) -> dict[str, Tensor]:
        """Return the weights, optimiser state and freezing state that a checkpoint needs."""
        state = prefixed("model", self.weights()) | prefixed("optimizer", self.moments())
        state["frozen"] = torch.tensor(self.freezer.count)
        state["gradient_norms"] = on_host(self.freezer.norms)
        if scaler := self._scaler.state_dict():
            state["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.load(section(state, "model"), section(state, "optimizer"))
        self.freezer.norms.copy_(state["gradient_norms"])
        if int(state["frozen"]) > self.freezer.count:
            self.freezer.freeze(int(state["frozen"]))
            self.rewrap()
        if self._scaling and "scaler" in state:
            self._set_scale(*state["scaler"].tolist())

    def close(self) -> None:
        """Release any resources that a parallel library holds for this engine."""

    @property
    def _scaling(self) -> bool:
        return self._scaler.is_enabled()

    def _set_scale(self, scale: float, steps: float) -> None:
        changed = {"scale": scale, "_growth_tracker": int(steps)}
        self._scaler.load_state_dict(self._scaler.state_dict() | changed)

    def _learning(self) -> list[Tensor]:
        return [p for p in self._parameters.values() if p.requires_grad]

    def _clip(self, learning: list[Tensor]) -> None:
        # Any import of torch_xla replaces the one in nn.utils by one that goes tensor by tensor.
        source: Any = nn.utils.clip_grad if self.device.fused else nn.utils
        source.clip_grad_norm_(learning, self.recipe.grad_clip, foreach=self.device.fused)

    def _own_weights(self) -> dict[str, Tensor]:
        return self.model.state_dict()

    def _place(self, model: nn.Module) -> nn.Module:
        return self.device.place(model)

    def _apply_kernels(self) -> dict[str, Any]:
        """Fuse the model with the device's kernels, and say which are used and which failed."""
        kernels = self.device.kernels
        wanted = self.built_in and self.recipe.kernels and self.takes_kernels and not self.compiled
        if kernels is None or not wanted or kernels.dtype != DTYPES[self.precision]:
            return {}
        kernels.fuse(self.model)
        failed = {"kernels_not_used": dict(kernels.failures)} if kernels.failures else {}
        return {"kernels": list(kernels.working), **failed}

    def _make_optimizer(self) -> torch.optim.Optimizer:
        device = self.device
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        packing = Packing(dtype, padded=device.slow_launches, in_place=device.fused)
        optimizer = make_optimizer(self.model, self.recipe, device.fused, packing)
        for parameter in self._parameters.values():
            optimizer.state[parameter] = fresh_state(parameter, self.recipe, device)
        if device.fused:  # a captured step sets all the groups' rates at once
            self.rates = torch.zeros(len(optimizer.param_groups), device=device.torch)
            for group, rate in zip(optimizer.param_groups, self.rates, strict=True):
                group["lr"] = rate
        return optimizer

    def _compiled(self, model: nn.Module) -> nn.Module:
        if not self.compiled:
            return model
        torch.compiler.reset()  # or the eighth architecture would hit the limit on recompiles
        graphs = self.device.torch.type == "cuda" and self.recipe.accumulate == 1
        return cast(nn.Module, torch.compile(model, mode="reduce-overhead" if graphs else None))

    def _live_moments(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": tensor
            for name, parameter in self._parameters.items()
            for key, tensor in self._optimizer.state[parameter].items()
        }
