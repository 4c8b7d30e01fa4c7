"""A model and its optimiser on a device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from evolve.settings.training import TrainSettings
from evolve_trainers.streams import Stream
from evolve_trainers.task import Task


class Engine:
    """Takes steps without waiting on the device. Only the methods that return numbers wait."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        stream: Stream,
        recipe: TrainSettings,
        max_weight: float | None = None,
    ) -> None:
        self.task, self.stream, self.recipe = task, stream, recipe
        self.precision = stream.precision(recipe.precision)
        # The model moves first: on XLA an optimiser made earlier would train nothing.
        self.model = stream.place(model)
        self._parameters = [p for p in self.model.parameters() if p.requires_grad]
        self._optimizer = torch.optim.SGD(
            self._parameters,
            lr=recipe.lr,
            momentum=recipe.momentum,
            weight_decay=recipe.weight_decay,
            foreach=stream.foreach,
        )
        # Momentum that starts at zero is the same as none, and spares XLA a first-step graph.
        for parameter in self._parameters:
            self._optimizer.state[parameter]["momentum_buffer"] = stream.zeros_like(parameter)
        self._scaler = torch.GradScaler(stream.device.type, enabled=self.precision == "fp16")
        self._max_weight = max_weight
        self._loss_sum = self._zero()

    def _zero(self) -> Tensor:
        # Made on the host and not a scalar, or XLA would fold it into a graph of its own.
        return torch.zeros(1).to(self.stream.device)

    def begin_epoch(self, progress: float) -> None:
        """`progress` is the share of the training that is behind."""
        self.model.train()
        if callable(set_progress := getattr(self.model, "set_progress", None)):
            set_progress(progress)

    def step(self, batch: Any, lr: float, seed: int) -> None:
        """One update. Seeding each step lets training resume exactly, from any step."""
        self.stream.seed(seed)
        self._optimizer.param_groups[0]["lr"] = lr
        with self.stream.autocast(self.precision):
            loss = self.task.loss(self.model, batch, self.recipe)
        self._scaler.scale(loss).backward()
        if self.recipe.grad_clip:
            self._scaler.unscale_(self._optimizer)
            foreach = self.stream.foreach
            nn.utils.clip_grad_norm_(self._parameters, self.recipe.grad_clip, foreach=foreach)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        with torch.no_grad():
            self._loss_sum += loss.detach()
            if self._max_weight is not None:
                for parameter in self._parameters:
                    parameter.clamp_(-self._max_weight, self._max_weight)
        del loss  # a live tensor would be one more output of XLA's graph
        self.stream.end_step()

    def take_loss(self) -> float:
        """The sum of the steps' losses since the last call."""
        total, self._loss_sum = float(self._loss_sum.cpu()), self._zero()
        return total

    @torch.no_grad()
    def validate(self, batches: Iterable[Any]) -> dict[str, float]:
        """The task's metrics over these batches."""
        self.model.eval()
        tallies = []
        for batch in batches:
            with self.stream.autocast(self.precision):
                tallies.append(self.task.tally(self.model, batch))
            self.stream.end_step()
        return self.task.metrics(torch.stack([tally.cpu().double() for tally in tallies]).sum(0))

    def weights(self) -> dict[str, Tensor]:
        """The model's tensors, copied to the host."""
        return _on_host(self.model.state_dict())

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs to go on exactly from here."""
        state = _on_host(self._live_state())
        if self._scaler.is_enabled():
            scaler = self._scaler.state_dict()
            state["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return state

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._live_state().items():
            tensor.copy_(state[name])
        if self._scaler.is_enabled() and "scaler" in state:
            scale, steps = state["scaler"].tolist()
            changed = {"scale": scale, "_growth_tracker": int(steps)}
            self._scaler.load_state_dict(self._scaler.state_dict() | changed)

    def _live_state(self) -> dict[str, Tensor]:
        state = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        for number, parameter in enumerate(self._parameters):
            for name, tensor in self._optimizer.state[parameter].items():
                state[f"optimizer.{number}.{name}"] = tensor
        return state | {"loss_sum": self._loss_sum}


def _on_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous copies that share no memory, as safetensors needs."""
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
