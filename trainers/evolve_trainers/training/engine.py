"""A model and its optimiser on a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.devices import Device
from evolve_trainers.devices.cpu import DTYPES
from evolve_trainers.devices.group import Group
from evolve_trainers.freezing import Freezer
from evolve_trainers.tasks.task import Batch
from evolve_trainers.training.batching import Batching
from evolve_trainers.training.optimizers import fresh_state, make_optimizer
from evolve_trainers.weights.files import on_host, prefixed, section

Serving = Callable[[Tensor], AbstractContextManager[Any]]
"""Given a batch's rows, a block within which the cache stands in for frozen layers."""


class Engine:
    """`forward`, `backward` and `update` work on tensors alone, and never wait for the device.

    It knows nothing of data or epochs. The parallel modes are subclasses, and all ranks of a worker
    must make the same calls.
    """

    parallel = False
    """Whether another library hooks into the step, which then stays as the model has it."""
    caches = True
    """Whether frozen layers' outputs may be cached."""
    lazy_moments = False
    """Whether the optimiser has nowhere to put loaded state before its first step."""

    def __init__(
        self,
        model: nn.Module,
        recipe: TrainSettings,
        device: Device,
        group: Group,
        max_weight: float | None = None,
    ) -> None:
        self.recipe, self.device, self.group = recipe, device, group
        self._max_weight = max_weight
        self.precision = device.precision_for(model, recipe.precision)
        self.compiled = recipe.compile and not device.traces
        # The model moves first: on XLA an optimiser made earlier would train nothing.
        self.model = self._place(model)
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
        """Which of them this rank works on."""
        return self.group.rank

    def layout(self) -> dict[str, Any] | None:
        """How the model lies on the ranks, if that can change between epochs."""
        return None

    def rewrap(self) -> None:
        """Set up what forward passes go through. Called again whenever more layers are frozen."""
        self._wrapped = self._compiled(self.model)

    def set_rate(self, lr: float) -> None:
        """Before a step, and outside it: a graph would keep a Python number for good."""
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
        """As much of the bare model as this rank can run alone, frozen layers included."""
        return self.model(inputs)

    def infer(self, batch: Batch, serving: Serving) -> Any:
        with serving(batch.rows):
            return self.forward(batch.inputs)

    def learn(
        self, batch: Batch, serving: Serving, loss: Callable[[Any, Batch], Tensor], last: bool
    ) -> Tensor:
        """One of an update's passes, forward and backward. Returns its loss."""
        with self.accumulating(last):
            value = loss(self.infer(batch, serving), batch)
            self.backward(value, last)
        return value.detach()

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Around one of an update's forward and backward passes."""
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
        """Forget an update that an error cut short."""
        self._optimizer.zero_grad()
        if self._scaler.is_enabled():
            self._scaler._per_optimizer_states.clear()

    def live(self) -> dict[str, list[Tensor]]:
        """Every tensor that an update may change in place, by kind."""
        scaler = (self._scaler._scale, self._scaler._growth_tracker) if self._scaling else ()
        return {
            "weights": list(self._parameters.values()),
            "buffers": list(self.model.buffers()),
            "optimiser's state": list(self._live_moments().values()),
            "gradients' norms": [self.freezer.norms],
            "loss scale": [tensor for tensor in scaler if tensor is not None],
        }

    def weights(self) -> dict[str, Tensor]:
        """The model's whole tensors, copied to the host."""
        return {name: on_host(tensor) for name, tensor in self.model.state_dict().items()}

    def moments(self) -> dict[str, Tensor]:
        """The optimiser's whole state, copied to the host."""
        return {name: on_host(tensor) for name, tensor in self._live_moments().items()}

    @torch.no_grad()
    def load(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> None:
        """Take up the `weights` and `moments` of an engine, whatever its devices were."""
        for name, tensor in self._own_weights().items():
            tensor.copy_(weights[name])
        for name, tensor in self._live_moments().items():
            if name in moments:
                tensor.copy_(moments[name])

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs to go on exactly from here."""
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
        """Free what would outlive the engine."""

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

    def _make_optimizer(self) -> torch.optim.Optimizer:
        optimizer = make_optimizer(self.model, self.recipe, self.device.fused)
        for parameter in self._parameters.values():
            optimizer.state[parameter] = fresh_state(parameter, self.recipe, self.device)
        for group in optimizer.param_groups if self.device.fused else ():
            group["lr"] = torch.zeros((), device=self.device.torch)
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
