"""Every setting of a run. Flags, a YAML file and the Python API all fill this one object."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from evolve.blobs.config import BucketSettings
from evolve.control.config import ControlSettings
from evolve.core.config import ProblemSettings, genome_text
from evolve.core.genes import Gene
from evolve.core.section import Section
from evolve.core.units import Names
from evolve.errors import UsageError, unknown
from evolve.executors.config import ExecutorSettings
from evolve.files.secrets import without_passwords
from evolve.plugins import STRATEGIES
from evolve.settings.data import DataSettings
from evolve.settings.deepspeed import DeepSpeedSettings
from evolve.settings.genes import GeneSettings
from evolve.settings.network import SEARCHABLE, NetworkSettings
from evolve.settings.pretrained import PretrainedSettings
from evolve.settings.released import with_one_stopping_section
from evolve.settings.training import TrainSettings
from evolve.strategies.config import StrategySettings
from evolve.strategies.retraining import RetrainSettings
from evolve.sweeps.config import SweepSettings

GRID = ("grid", STRATEGIES["grid"])


def _genome_texts(given: Any) -> Any:
    return list(map(genome_text, given if isinstance(given, list | tuple) else [given]))


class Settings(ControlSettings, ExecutorSettings, StrategySettings, ProblemSettings):
    """Each component's settings, and which components to use. docs/settings.md describes each."""

    preset: Literal["quick", "standard", "nsganet"] = "standard"

    space: str = "micro"
    trainer: str | None = None
    dataset: str | None = None
    models: Names | None = Field(None, min_length=1)
    build: str | None = None
    loss: str | None = None
    metrics: dict[str, str] = Field(default_factory=dict)
    genes: dict[str, GeneSettings] = Field(default_factory=dict)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    pretrained: PretrainedSettings = Field(default_factory=PretrainedSettings)
    data: DataSettings = Field(default_factory=DataSettings)
    sweep: SweepSettings = Field(default_factory=SweepSettings)

    strategy: str = "surrogate"
    max_weight: float | None = Field(None, gt=0)
    start_from: Annotated[tuple[str, ...], BeforeValidator(_genome_texts)] = ()
    from_run: Annotated[str, AfterValidator(without_passwords)] | None = None
    guide_only: bool = False
    train: TrainSettings = Field(default_factory=TrainSettings)
    deepspeed: DeepSpeedSettings = Field(default_factory=DeepSpeedSettings)
    confirm: bool = False
    confirm_epochs: int | None = Field(None, ge=1)
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)

    executor: str | None = None
    out: str | None = None
    blobs: str | None = None
    bucket: BucketSettings = Field(default_factory=BucketSettings)
    wandb: str | None = None

    _stopping = model_validator(mode="before")(staticmethod(with_one_stopping_section))

    def searchable(self) -> dict[str, Section]:
        """The settings that can be genes, each with its section."""
        return {
            **{f"train.{name}": self.train for name in TrainSettings.model_fields},
            **{f"network.{name}": self.network for name in SEARCHABLE},
        }

    def own_genes(self) -> tuple[Gene, ...]:
        """The entries of the `genes` section that `build` reads."""
        return tuple(g.declare_own(name) for name, g in self.genes.items() if self._is_own(name))

    def _is_own(self, gene: str) -> bool:
        return self.build is not None and not gene.startswith(("train.", "network."))

    def declared_genes(self) -> tuple[Gene, ...]:
        """A sweep's parameters, and the settings that the `genes` section searches over."""
        sections = self.searchable()
        genes = [parameter.gene for parameter in self.sweep.declared(self.strategy in GRID)]
        for name, declaration in self.genes.items():
            if self._is_own(name):
                continue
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
