"""Every setting of a run. Flags, a YAML file and the Python API all fill this one object."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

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
from evolve.settings.pipeline import PipelineSettings
from evolve.settings.pretrained import PretrainedSettings
from evolve.settings.training import TrainSettings
from evolve.strategies.config import StrategySettings
from evolve.strategies.retraining import RetrainSettings
from evolve.sweeps.config import SweepSettings

GRID = ("grid", STRATEGIES["grid"])


def _genome_texts(given: Any) -> Any:
    return list(map(genome_text, given if isinstance(given, list | tuple) else [given]))


class Settings(ControlSettings, ExecutorSettings, StrategySettings, ProblemSettings):
    """Each component's settings, and which components to use."""

    preset: Literal[
        "quick",
        "standard",
        "nsganet",
        "timed",
        "timed-micro",
        "timed-macro",
        "fine-tuning",
        "screening",
        "screening-latency",
    ] = "standard"
    """The set of defaults to start from. If none is named, [a table](#presets) chooses it."""

    space: str = "micro"
    """`micro`, `macro`, `stages`, `pretrained`, `text`, `own`, `table:FILE` or `module:attr`."""
    trainer: str | None = None
    """Your own, as `module:attr`. By default, the space's."""
    dataset: str | None = None
    """A name, a path or an `hf://` address. By default, `digits` on a CPU and otherwise
    `cifar10`."""
    models: Names | None = Field(None, min_length=1)
    """timm or Hugging Face models to fine-tune: names or folders. For images, by default five of
    timm's, from MobileNetV3-small to DINOv2-small."""
    build: str | None = None
    """From a genome to your module, or to `None` for one that should not be tried. In a search it
    chooses the space `own`."""
    loss: str | None = None
    """With `build`: `loss(output, target)` gives the batch's mean. It is scored as `valid_loss`."""
    metrics: dict[str, str] = Field(default_factory=dict)
    """With `build`: each `metric(output, target)` gives a number. `mae` is scored as `valid_mae`,
    and by a retraining as `test_mae` too."""
    genes: dict[str, GeneSettings] = Field(default_factory=dict)
    """Settings to search beside the architecture, and the genes that `build` reads. Each is a list
    of JSON values, or `min` and `max`, with `log` and `when` if need be."""
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    pretrained: PretrainedSettings = Field(default_factory=PretrainedSettings)
    data: DataSettings = Field(default_factory=DataSettings)
    sweep: SweepSettings = Field(default_factory=SweepSettings)

    strategy: str = "surrogate"
    """The name of a built-in strategy, or your own as `module:attr`."""
    max_weight: float | None = Field(None, gt=0)
    """Clip every weight to ± this after each step."""
    start_from: Annotated[tuple[str, ...], BeforeValidator(_genome_texts)] = ()
    """Genomes, or runs whose fronts, to try first: from scratch, and never stopped early."""
    from_run: Annotated[str, AfterValidator(without_passwords)] | None = None
    """`--from`: a run or an Optuna storage whose trials and weights to start with."""
    guide_only: bool = False
    """Those trials ran on other data, so they only guide proposals."""
    train: TrainSettings = Field(default_factory=TrainSettings)
    deepspeed: DeepSpeedSettings = Field(default_factory=DeepSpeedSettings)
    pipeline: PipelineSettings = Field(default_factory=PipelineSettings)
    confirm: bool = False
    """End by retraining the front from scratch."""
    confirm_epochs: int | None = Field(None, ge=1)
    """By default the front's mean `lineage_epochs`, and at most four times a trial's epochs."""
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)

    executor: str | None = None
    """`local` processes by default, `ray`, or `inline` threads for debugging and instant trials."""
    out: str | None = None
    """The run folder. By default, a new one under `runs/`."""
    blobs: str | None = None
    """A folder or bucket for weights, which runs can share. By default, in the run folder."""
    bucket: BucketSettings = Field(default_factory=BucketSettings)
    wandb: str | None = None
    """The W&B project to log to, as `[ENTITY/]PROJECT`."""

    def searchable(self) -> dict[str, Section]:
        """The settings that can be genes, each with its section."""
        return {
            **{f"train.{name}": self.train for name in TrainSettings.model_fields},
            **{f"network.{name}": self.network for name in SEARCHABLE},
        }

    @property
    def distils(self) -> bool:
        """Whether any trial is to learn from a teacher."""
        return self.train.distill > 0 or "train.distill" in self.genes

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
        *("keep_blobs", "remeasure", "trial_timeout", "retries", "give_up_after", "recycle_after"),
        *("sweep.folder", "sweep.function", "sweep.target", "sweep.project", "sweep.entity"),
        *("sweep.argv", "sweep.cwd", "sweep.variables"),
        *("checkpoint_every", "grace", "dataset", "data.mirror", "data.cache_gb"),
        *("confirm", "confirm_epochs", "trials_per_device", "look_ahead", "train.capture"),
        *("train.kernels", "parallel", "devices_per_trial", "pipeline"),
        *("ray_address", "ray", "bucket", "wandb"),
    }
)
"""The settings and sections that may differ on a resume. Data must keep its fingerprint."""
