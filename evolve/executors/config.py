"""The settings for workers and the devices that they use."""

from __future__ import annotations

import shlex
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evolve.core.config import RunSettings
from evolve.core.section import Section
from evolve.core.units import Duration, Names

_MOST_TRIALS = 32
"""The most trials on one device, since torch has no more CUDA streams than this."""


def _trial_count(given: Any) -> Any:
    if given != "auto" and str(given) not in map(str, range(1, _MOST_TRIALS + 1)):
        raise ValueError(f"it should be auto, or a whole number from 1 to {_MOST_TRIALS}")
    return given


class RaySettings(Section):
    """The `ray` section, which applies when trials run on Ray."""

    workers_per_gpu: int = Field(1, ge=1, le=64)
    """How many workers share a GPU, up to 64. Ray does not limit their memory."""
    resources: dict[str, Annotated[float, Field(ge=0.0001)]] = Field(default_factory=dict)
    """Extra Ray resources that each process requests, to steer it to certain nodes:
    `{"accelerator_type:A100": 0.01}`, or `{memory: 16e9}` in bytes."""
    tpu_resource: str = Field("TPU", min_length=1)
    """The name of the Ray resource that counts TPU chips. With any name but `TPU`, a node's workers
    divide its chips among themselves."""
    patience: Duration = 30.0
    """How long to wait at the start for a node. Raise it where nodes boot on demand."""
    ship: bool = True
    """Whether to send your files to the nodes. Turn it off if all see them at the same path."""
    exclude: Names = ()
    """Names or paths of files not to send to the nodes, with wildcards: `data,*.pt`."""


def _shell_words(given: Any) -> Any:
    return shlex.split(given) if isinstance(given, str) else given


class SlurmSettings(Section):
    """The `slurm` section, which describes each worker's job under `--executor slurm`."""

    partition: str | None = Field(None, min_length=1)
    """The partition to submit to, or several with commas. By default, the cluster's default."""
    time: Duration | None = None
    """The time limit of each job, such as `4h` or `1-12:00:00`. By default, the partition's. It
    does not limit the run, whose trials go on in new jobs."""
    options: Annotated[tuple[str, ...], BeforeValidator(_shell_words)] = ()
    """More options for `sbatch`, as you would type them: `--account=lab --mem=32G`."""


class ExecutorSettings(RunSettings):
    """The settings for how many workers run trials, and which devices each one uses."""

    stream: str = "auto"
    """The kind of device: `cpu`, `gpu` or `tpu`. `auto` picks a TPU, else GPUs, else the CPU."""
    workers: int | None = Field(None, ge=1, le=4096)
    """Processes that run trials, up to 4,096. By default, one for each device or core, or on Slurm
    at most 4 jobs. A search to a deadline on the CPU has fewer, with several cores each."""
    trials_per_device: Annotated[int | Literal["auto"], BeforeValidator(_trial_count)] = "auto"
    """Trials that share a worker and its device, up to 32. `auto` runs up to 8 networks of
    `stages`, `micro` or `macro` on a GPU, as far as its memory allows, and otherwise one."""
    look_ahead: Literal["auto", "always", "never"] = "auto"
    """Whether a worker takes its next trial shortly before the current one ends, to prefetch."""
    cpus_per_trial: int | None = Field(None, ge=1)
    """The number of CPU threads for each worker. By default, an equal share of the cores."""
    devices_per_trial: int = Field(1, ge=1, le=4096)
    """The number of GPUs, TPU chips or CPU processes that each trial uses."""
    parallel: Literal["ddp", "deepspeed", "pipeline", "spmd"] | None = None
    """How a trial's training is split over its `devices_per_trial` devices."""
    ray_address: str | None = None
    """The cluster to join: `auto`, or the `HOST:PORT` that `ray start --head` printed."""
    ray: RaySettings = Field(default_factory=RaySettings)
    slurm: SlurmSettings = Field(default_factory=SlurmSettings)
    recycle_after: int | None = Field(None, ge=1)
    """Replace a worker's process after this many trials."""
    checkpoint_every: Duration = 300.0
    """The longest that a running trial goes without saving its state. Under `time`, it saves after
    each 3% of that, if saving is quick."""

    @property
    def ranks(self) -> int:
        """The number of processes in a worker. It is 1 under SPMD or without `parallel`."""
        return 1 if self.parallel in (None, "spmd") else self.devices_per_trial

    @property
    def fixed_trials_per_device(self) -> int:
        """The number of trials that a worker always runs at once. `auto` may raise it."""
        return 1 if self.trials_per_device == "auto" else self.trials_per_device
