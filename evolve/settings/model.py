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
    """All the settings of a run: which components to use, and the settings of each."""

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
        "screening-limit",
        "screening-text",
        "screening-text-latency",
        "screening-text-limit",
    ] = "standard"
    """The set of defaults to start from. If none is named, [a table](#presets) chooses it."""

    space: str = "micro"
    """The search space: a built-in name such as `micro`, `table:FILE` or `module:attr`."""
    trainer: str | None = None
    """Your own trainer, as `module:attr`. By default, the space's trainer is used."""
    dataset: str | None = None
    """The data set: a built-in name, a path or an `hf://` address. By default, `digits` on a CPU
    and `cifar10` on an accelerator."""
    unlabeled: str | None = None
    """A folder or file of images or texts without labels. In a search with `--time`, the best
    teacher labels them, and the finalists learn from them too."""
    models: Names | None = Field(None, min_length=1)
    """timm or Hugging Face models to fine-tune: names or folders. For images, by default five of
    timm's, from MobileNetV3-small to DINOv2-small."""
    build: str | None = None
    """Your function that builds a module from a genome, or returns `None` to skip that genome. In a
    search, setting it selects the space `own`."""
    loss: str | None = None
    """With `build`: your `loss(output, target)`, a batch's mean loss. Reported as `valid_loss`."""
    metrics: dict[str, str] = Field(default_factory=dict)
    """With `build`: your `metric(output, target)` functions by name, each returning a number. One
    named `mae` is reported as `valid_mae`, and after retraining also as `test_mae`."""
    genes: dict[str, GeneSettings] = Field(default_factory=dict)
    """Settings to search along with the architecture, and the genes that `build` reads. Each is a
    list of JSON values, or `min` and `max`, optionally with `log` and `when`."""
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    pretrained: PretrainedSettings = Field(default_factory=PretrainedSettings)
    data: DataSettings = Field(default_factory=DataSettings)
    sweep: SweepSettings = Field(default_factory=SweepSettings)

    strategy: str = "surrogate"
    """The name of a built-in strategy, or your own as `module:attr`."""
    max_weight: float | None = Field(None, gt=0)
    """Clip every weight to between minus and plus this value after each training step."""
    start_from: Annotated[tuple[str, ...], BeforeValidator(_genome_texts)] = ()
    """Genomes to try first, or runs whose fronts to try. They train from scratch, unpruned."""
    from_run: Annotated[str, AfterValidator(without_passwords)] | None = None
    """A run or an Optuna storage whose trials and weights the new run imports (`--from`)."""
    guide_only: bool = False
    """Use the trials of `--from` only to guide proposals, as when they ran on other data."""
    train: TrainSettings = Field(default_factory=TrainSettings)
    deepspeed: DeepSpeedSettings = Field(default_factory=DeepSpeedSettings)
    pipeline: PipelineSettings = Field(default_factory=PipelineSettings)
    confirm: bool = False
    """Retrain the Pareto front from scratch at the end of the search, to confirm its scores."""
    confirm_epochs: int | None = Field(None, ge=1)
    """Epochs for `confirm`. By default, the front's mean `lineage_epochs`, up to 4 × a trial's."""
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)

    executor: str | None = None
    """Where trials run: `local` processes (the default), `ray`, `slurm` jobs, or `inline` threads
    to debug."""
    out: str | None = None
    """The run folder. By default, a new one under `runs/`."""
    blobs: str | None = None
    """A folder or bucket for weights, which runs can share. By default, in the run folder."""
    bucket: BucketSettings = Field(default_factory=BucketSettings)
    wandb: str | None = None
    """The W&B project to log to, as `[ENTITY/]PROJECT`."""

    def searchable(self) -> dict[str, Section]:
        """Map the dotted name of each setting that can be a gene to its section."""
        return {
            **{f"train.{name}": self.train for name in TrainSettings.model_fields},
            **{f"network.{name}": self.network for name in SEARCHABLE},
        }

    @property
    def distils(self) -> bool:
        """Whether any trial may use knowledge distillation."""
        return self.train.distill > 0 or "train.distill" in self.genes

    def own_genes(self) -> tuple[Gene, ...]:
        """Return the genes of the `genes` section that the user's `build` function reads."""
        return tuple(g.declare_own(name) for name, g in self.genes.items() if self._is_own(name))

    def _is_own(self, gene: str) -> bool:
        return self.build is not None and not gene.startswith(("train.", "network."))

    def declared_genes(self) -> tuple[Gene, ...]:
        """Return genes for a sweep's parameters and for the settings that `genes` searches."""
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
        *("sweep.imports_may_differ", "sweep.separate_outputs"),
        *("checkpoint_every", "grace", "dataset", "unlabeled", "data.mirror", "data.cache_gb"),
        *("confirm", "confirm_epochs", "trials_per_device", "look_ahead", "train.capture"),
        *("train.kernels", "parallel", "devices_per_trial", "pipeline"),
        *("ray_address", "ray", "slurm", "bucket", "wandb"),
    }
)
"""The settings and sections that may change on a resume. The data's fingerprint may not."""
