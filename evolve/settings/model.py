"""Every setting of a run. Flags, a YAML file and the Python API all fill this one object."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from evolve.core.genes import Gene
from evolve.errors import UsageError, unknown
from evolve.settings.bucket import BucketSettings
from evolve.settings.cluster import RaySettings
from evolve.settings.data import DataSettings
from evolve.settings.deepspeed import DeepSpeedSettings
from evolve.settings.genes import GeneSettings
from evolve.settings.network import SEARCHABLE, NetworkSettings
from evolve.settings.pretrained import PretrainedSettings
from evolve.settings.retraining import RetrainSettings
from evolve.settings.section import Section
from evolve.settings.selection import EvolutionSettings
from evolve.settings.stopping import StoppingSettings
from evolve.settings.sweep import SweepSettings
from evolve.settings.training import TrainSettings
from evolve.settings.units import Count, Duration, Milliseconds, Names

_MOST_TRIALS = 32
"""On one device: torch has no more streams than this."""
_MOST_AUTO_TRIALS = 8


def _genome_text(given: Any) -> str:
    return json.dumps(given) if isinstance(given, dict) else str(given)


def _genome_texts(given: Any) -> Any:
    return list(map(_genome_text, given if isinstance(given, list | tuple) else [given]))


def _trial_count(given: Any) -> Any:
    if given != "auto" and str(given) not in map(str, range(1, _MOST_TRIALS + 1)):
        raise ValueError(f"it should be auto, or a whole number from 1 to {_MOST_TRIALS}")
    return given


class Settings(Section):
    """A run's settings. docs/settings.md describes each."""

    preset: Literal["quick", "standard", "nsganet"] = "standard"

    # What to search.
    space: str = "micro"
    genome: Annotated[str, BeforeValidator(_genome_text)] | None = None
    trainer: str | None = None
    dataset: str | None = None
    models: Names | None = Field(None, min_length=1)
    objectives: Names | None = Field(None, min_length=1, max_length=4)
    max_flops: Count | None = None
    max_params: Count | None = None
    max_latency: Milliseconds | None = None
    genes: dict[str, GeneSettings] = Field(default_factory=dict)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    pretrained: PretrainedSettings = Field(default_factory=PretrainedSettings)
    data: DataSettings = Field(default_factory=DataSettings)
    sweep: SweepSettings = Field(default_factory=SweepSettings)

    # How.
    strategy: str = "surrogate"
    trials: int | None = Field(None, ge=1)
    time: Duration | None = None
    seed: int = Field(0, ge=0)
    weight_init: Literal["lamarckian", "xavier", "kaiming"] = "lamarckian"
    max_weight: float | None = Field(None, gt=0)
    start_from: Annotated[tuple[str, ...], BeforeValidator(_genome_texts)] = ()
    evolution: EvolutionSettings = Field(default_factory=EvolutionSettings)
    early_stopping: StoppingSettings = Field(default_factory=StoppingSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    confirm: bool = False
    confirm_epochs: int | None = Field(None, ge=1)
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)

    # Where, and what to do about faults.
    stream: str = "auto"
    workers: int | None = Field(None, ge=1, le=4096)
    trials_per_device: Annotated[int | Literal["auto"], BeforeValidator(_trial_count)] = 1
    look_ahead: Literal["auto", "always", "never"] = "auto"
    cpus_per_trial: int | None = Field(None, ge=1)
    devices_per_trial: int = Field(1, ge=1, le=4096)
    parallel: Literal["ddp", "deepspeed", "spmd"] | None = None
    deepspeed: DeepSpeedSettings = Field(default_factory=DeepSpeedSettings)
    executor: str | None = None
    ray_address: str | None = None
    ray: RaySettings = Field(default_factory=RaySettings)
    out: str | None = None
    blobs: str | None = None
    bucket: BucketSettings = Field(default_factory=BucketSettings)
    wandb: str | None = None
    keep_blobs: Literal["needed", "all"] = "needed"
    trial_timeout: Duration | None = None
    retries: int = Field(2, ge=0)
    give_up_after: int = Field(5, ge=1)
    recycle_after: int | None = Field(None, ge=1)
    checkpoint_every: Duration = 300.0
    grace: Duration = 20.0

    @property
    def ranks(self) -> int:
        """The processes of one worker. Without DDP or DeepSpeed, one sees all its devices."""
        return self.devices_per_trial if self.parallel in ("ddp", "deepspeed") else 1

    @property
    def most_trials_per_device(self) -> int:
        return _MOST_AUTO_TRIALS if self.trials_per_device == "auto" else self.trials_per_device

    @property
    def measures_latency(self) -> bool:
        names = [objective.partition(":")[0] for objective in self.objectives or ()]
        return "latency_ms" in names or self.max_latency is not None

    def limits(self) -> dict[str, float]:
        """The highest value allowed for each limited cost."""
        limits = {"flops": self.max_flops, "params": self.max_params}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def searchable(self) -> dict[str, Section]:
        """The settings that can be genes, each with its section."""
        return {
            **{f"train.{name}": self.train for name in TrainSettings.model_fields},
            **{f"network.{name}": self.network for name in SEARCHABLE},
        }

    def declared_genes(self) -> tuple[Gene, ...]:
        """A sweep's parameters, and the settings that the `genes` section searches over."""
        sections = self.searchable()
        genes = [parameter.gene for parameter in self.sweep.declared(self.strategy)]
        for name, declaration in self.genes.items():
            if name not in sections:
                raise unknown("gene", name, sections)
            try:
                genes.append(declaration.declare(name, sections[name]))
            except ValidationError as error:
                fault = error.errors()[0]
                raise UsageError(
                    f"The gene {name} cannot be {fault['input']!r}: {fault['msg']}."
                ) from None
        return tuple(genes)


CHANGEABLE = frozenset(
    {
        *("trials", "time", "stream", "workers", "cpus_per_trial", "executor", "out"),
        *("keep_blobs", "trial_timeout", "retries", "give_up_after", "recycle_after"),
        *("sweep.folder", "sweep.function", "sweep.target", "sweep.project", "sweep.entity"),
        *("sweep.argv", "sweep.cwd", "sweep.variables"),
        *("checkpoint_every", "grace", "dataset", "data.mirror", "data.cache_gb"),
        *("confirm", "confirm_epochs", "trials_per_device", "look_ahead", "train.capture"),
        *("ray_address", "ray", "bucket", "wandb"),
    }
)
"""The settings and sections that may differ on a resume. Data must keep its fingerprint."""
