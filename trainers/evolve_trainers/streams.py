"""What differs between kinds of device. The training loop is the same on all."""

from __future__ import annotations

import os
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from evolve.core.job import Placement
from evolve.errors import UsageError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Stream:
    """The CPU, and the defaults for other devices."""

    foreach = True
    """Whether to update all parameters with one call."""
    traces = False
    """Whether each new shape or sequence of operations costs a compilation."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.device = torch.device("cpu")
        torch.set_num_threads(placement.threads)

    def precision(self, asked: str) -> str:
        """`fp32`, `bf16` or `fp16`, with `auto` decided."""
        # On a CPU bf16 speeds up dense convolutions and slows large depthwise ones.
        return "fp32" if asked == "auto" else asked

    def autocast(self, precision: str) -> torch.autocast:
        mixed = precision != "fp32"
        return torch.autocast(self.device.type, _DTYPES[precision] if mixed else None, mixed)

    def seed(self, seed: int) -> None:
        """Seed what the model draws on the device, such as drop-path's masks."""
        torch.default_generator.manual_seed(seed)

    def place(self, model: nn.Module) -> nn.Module:
        """Move a model to the device, in the layout that is fastest there."""
        model = model.to(self.device)
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model

    def send(self, tensor: Tensor) -> Tensor:
        """Start copying a tensor to the device, without waiting."""
        return tensor.to(self.device)

    def shard(self, tensor: Tensor) -> Tensor:
        """Spread a batch over the devices that this one process drives."""
        return tensor

    def zeros_like(self, tensor: Tensor) -> Tensor:
        return torch.zeros_like(tensor)

    def can_hold(self, size: int) -> bool:
        """Whether this many bytes of data may stay on the device."""
        return size < psutil.virtual_memory().available / 4 / self.placement.sharers

    def end_step(self) -> None:
        """Hand the step's work to the device."""

    def wait(self) -> None:
        """Wait until the device has done all its work."""

    def begin_trial(self) -> None:
        """Reset what `facts` counts."""

    def facts(self) -> dict[str, Any]:
        """What the trial's record says about the device."""
        return {"device": "cpu", "threads": self.placement.threads}

    @property
    def worn_out(self) -> bool:
        """Whether the process should be replaced before the next trial."""
        return False


class Cuda(Stream):
    """One GPU: this rank's among those that its worker was given."""

    def __init__(self, placement: Placement) -> None:
        super().__init__(placement)
        if not torch.cuda.is_available():
            raise UsageError(
                "A gpu worker finds no GPU. Check CUDA_VISIBLE_DEVICES, or use --stream cpu."
            )
        self.device = torch.device(
            "cuda", int(os.environ["LOCAL_RANK"]) if placement.ranks > 1 else 0
        )
        torch.cuda.set_device(self.device)
        torch.backends.cudnn.benchmark = True

    def precision(self, asked: str) -> str:
        if asked != "auto":
            return asked
        # Before Ampere there is only fp16, whose loss scaling makes every step wait on the host.
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"

    def seed(self, seed: int) -> None:
        torch.cuda.manual_seed(seed)

    def send(self, tensor: Tensor) -> Tensor:
        if tensor.is_cuda:
            return tensor
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def can_hold(self, size: int) -> bool:
        free, _ = torch.cuda.mem_get_info(self.device)
        return size < free / 4 / self.placement.sharers

    def wait(self) -> None:
        torch.cuda.synchronize(self.device)

    def begin_trial(self) -> None:
        torch.cuda.empty_cache()  # other workers on this GPU may need what the last trial held
        torch.cuda.reset_peak_memory_stats(self.device)

    def facts(self) -> dict[str, Any]:
        return {
            "device": torch.cuda.get_device_name(self.device),
            "peak_memory_bytes": torch.cuda.max_memory_allocated(self.device),
        }


def open_stream(placement: Placement, spmd: bool = False) -> Stream:
    """The stream for a worker. Open it before any other use of torch in the process."""
    if placement.stream == "tpu":
        from evolve_trainers.xla import Spmd, Xla

        return Spmd(placement) if spmd else Xla(placement)
    return Cuda(placement) if placement.stream == "gpu" else Stream(placement)
