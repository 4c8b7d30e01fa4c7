"""Refuses settings that are each allowed but do not fit together, before anything is written."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Collection, Sequence
from typing import Any, cast

import numpy as np

from evolve.core.data import DataInfo
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace, Space
from evolve.core.tensors import FUNCTIONS, TensorSpace
from evolve.core.trial import Trial
from evolve.errors import ChangedError, UsageError, missing_extra, unknown
from evolve.plugins import SPACES
from evolve.runs.choice import SHARES_RIGHT
from evolve.settings import Settings
from evolve.settings.model import CHANGEABLE
from evolve.settings.overrides import flat
from evolve.strategies import Strategy
from evolve.sweeps.space import SweepSpace, runs_own_code


def check_unchanged(settings: Settings, stored: Settings) -> None:
    new, old = (flat(s.model_dump(mode="json")) for s in (settings, stored))
    changes = [
        f"{name} is {new.get(name)!r} but was {old.get(name)!r}"
        for name in sorted((new.keys() | old.keys()) - CHANGEABLE)
        if new.get(name) != old.get(name) and name.partition(".")[0] not in CHANGEABLE
    ]
    if changes:
        raise ChangedError(f"A resumed run must keep its settings, and {'; '.join(changes)}.")


def check_functions(settings: Settings, kind: type[Space]) -> None:
    """Refuse `build`, `loss` and the like if the space ignores them, or needs and lacks them."""
    if not issubclass(kind, TensorSpace):
        idle = [name for name in FUNCTIONS if (name, kind) != ("build", SweepSpace)]
        for name in (name for name in idle if getattr(settings, name)):
            fix = "Remove one of the two" if settings.build else "Give build too, or remove it"
            raise UsageError(f"{name} does nothing in the space {settings.space}. {fix}.")
    elif settings.build is None:
        raise UsageError("The space own needs build, a function from a genome to a module.")
    elif settings.loss is None:
        raise UsageError("build needs a loss, such as torch.nn.functional:mse_loss. Give one.")
    elif "loss" in settings.metrics:
        raise UsageError("valid_loss is always scored. Give the metric `loss` another name.")


def check_pretrained(settings: Settings) -> None:
    """Refuse the `pretrained` settings that a built-in space would ignore."""
    ignored = {"max_length", "lengths", "timed_text"} if settings.space == "pretrained" else set()
    for name in sorted(ignored & settings.pretrained.model_dump(exclude_defaults=True).keys()):
        raise UsageError(
            f"pretrained.{name} does nothing in the space {settings.space}. Remove it."
        )


def check_unlabeled(settings: Settings, strategy: type[Strategy], classifies: bool) -> None:
    """Refuse unlabelled data that no trial would learn from, before any of it is read.

    `classifies` says whether the built-in trainer trains classifiers of images or text.
    """
    if settings.unlabeled is None:
        if "unlabeled_limit" in settings.data.model_dump(exclude_defaults=True):
            raise UsageError("data.unlabeled_limit needs --unlabeled. Give that, or remove it.")
    elif not classifies:
        raise UsageError("--unlabeled is for evolve's own trainer, on images or text. Remove it.")
    elif not strategy.distils:
        raise UsageError(
            f"--unlabeled needs a teacher, and the strategy {settings.strategy} chooses none. Give "
            "--time, without --epochs or --strategy, or remove --unlabeled."
        )
    elif not settings.distils:
        raise UsageError("--unlabeled needs train.distill above 0. Raise that, or remove it.")


def check_same_unlabeled(stored: DataInfo, found: DataInfo) -> None:
    """Refuse to resume with unlabelled examples that the run's teachers have not labelled."""
    if stored.unlabeled_fingerprint != found.unlabeled_fingerprint:
        raise ChangedError(
            "The unlabelled data is not what the run was started with. If that has moved, point "
            "--unlabeled at it."
        )


def check_bands(given: Collection[str]) -> None:
    for name in ("grace", "dominated_by", "similar_within"):
        if f"early_stopping.{name}" in given:
            raise UsageError(f"early_stopping.{name} does nothing beside its bands. Remove one.")


def check_same_space(space: Space, trials: Sequence[Trial]) -> None:
    """Refuse to resume in a table or a user's space that no longer has the run's genomes."""
    for trial, gene in itertools.product(trials, space.genes):
        if gene.active(trial.genome) and not (
            gene.name in trial.genome and gene.allows(trial.genome[gene.name])
        ):
            raise ChangedError(
                f"The space {cast(Settings, space.settings).space} has changed: its gene "
                f"{gene.name!r} does not fit trial {trial.id}."
            )


def check_metrics(problem: Problem, own_trainer: bool) -> None:
    names = [objective.name for objective in problem.objectives]
    if len(set(names)) < len(names):
        raise UsageError(f"The objectives {', '.join(names)} name one metric twice. Remove one.")
    rng = np.random.default_rng(0)
    genome = next(filter(problem.space.valid, (problem.sample(rng) for _ in range(1000))), None)
    if genome is None:
        return
    costs = problem.cost(genome)
    for name in problem.limits.keys() - costs.keys():
        raise UsageError(
            f"--max-{name} cannot be applied, since this space does not know a genome's {name} "
            "before training. Remove the limit."
        )
    if own_trainer and problem.space.metrics is not None:
        known = dict.fromkeys([*problem.space.metrics, *costs])
        for name in names:
            if name not in known:
                raise unknown("objective", name, known)


def check_choices(strategy: Strategy, settings: Settings) -> None:
    """Refuse settings that this strategy, space or these objectives would ignore."""
    problem = strategy.problem
    names = [objective.name for objective in problem.objectives]
    if settings.tie_margin and (names[0] not in SHARES_RIGHT or len(names) < 2):
        raise UsageError(
            "tie_margin needs valid_acc or balanced_acc as the objective, then a cost. Remove it."
        )
    if settings.distils and not strategy.distils:
        raise UsageError(
            f"The strategy {settings.strategy} chooses no teachers. Remove train.distill."
        )
    if settings.data.min_valid and settings.data.folds > 1:
        raise UsageError("data.min_valid and data.folds both set the folds. Set data.min_valid=0.")
    if any(_values(settings, "fit_head")):
        if not (isinstance(problem.space, NeuralSpace) and problem.space.can_be_probed):
            raise UsageError("train.fit_head is for --space pretrained and text. Remove it.")
        if settings.parallel is not None:
            raise UsageError("train.fit_head does not work with --parallel. Remove one.")


def check_limits(strategy: Strategy) -> None:
    problem = strategy.problem
    if not problem.limits:
        return
    nearest = strategy.sampler.nearest_to_limits(np.random.default_rng(0))
    if not problem.admits(nearest):
        cost = problem.cost(nearest)
        limits = " and ".join(f"--max-{name} {top:,.0f}" for name, top in problem.limits.items())
        found = " and ".join(f"{cost[name]:,.0f} {name}" for name in problem.limits)
        sized = isinstance(problem.space, NeuralSpace) and not problem.space.unused
        shrink = ", or lower --init-channels or --layers" * sized
        raise UsageError(
            f"No genome meets {limits}: the smallest found has {found}. Raise the limit{shrink}."
        )


def check_training(settings: Settings, built_in: bool) -> None:
    """Refuse settings that the trainer (`built_in` or the user's) would ignore or cannot run."""
    parallel, devices = settings.parallel, settings.devices_per_trial
    if settings.fixed_trials_per_device > 1 and parallel is not None:
        raise UsageError(
            f"A trial that spans devices with --parallel {parallel} has them to itself. Use "
            "--trials-per-device 1."
        )
    _check_latency(settings, built_in)
    if not built_in:
        if settings.confirm and not runs_own_code(settings):
            raise UsageError("Only the built-in trainer can retrain a front. Remove --confirm.")
        return
    recipe, shared = settings.train, settings.fixed_trials_per_device > 1
    if recipe.capture == "always" and (settings.stream != "gpu" or parallel or recipe.compile):
        raise UsageError(
            "train.capture=always needs --stream gpu, without --parallel or train.compile. "
            "Use train.capture=auto."
        )
    if recipe.compile and (shared or parallel == "deepspeed"):
        other = "--trials-per-device" if shared else "--parallel deepspeed"
        raise UsageError(f"train.compile does not work with {other}. Remove one of the two.")
    if shared and settings.measures_latency:
        raise UsageError(
            "A latency that is measured beside other trials would be theirs too. Use "
            "--trials-per-device 1."
        )
    if parallel == "deepspeed" and "muon" in _values(settings, "optimizer"):
        raise UsageError(
            "DeepSpeed cuts up the matrices that muon needs whole. Set train.optimizer to sgd or "
            "adamw."
        )
    if devices > 1 and parallel is None:
        raise UsageError(
            f"--devices-per-trial {devices} needs a way to share the work. Add --parallel ddp, "
            "deepspeed or pipeline, or on the tpu stream --parallel spmd."
        )
    if parallel is not None and (parallel == "spmd") != (settings.stream == "tpu"):
        fitting = "spmd" if settings.stream == "tpu" else "ddp or deepspeed"
        raise UsageError(
            f"--parallel {parallel} does not run on the stream {settings.stream}. Use --parallel "
            f"{fitting}, or another --stream."
        )
    if parallel == "deepspeed" and (
        settings.train.freeze_alpha or "train.freeze_alpha" in settings.genes
    ):
        raise UsageError(
            "DeepSpeed shards the parameters once, so it cannot freeze more of them as it goes. "
            "Set train.frozen in place of train.freeze_alpha, or use --parallel ddp."
        )


def _check_latency(settings: Settings, built_in: bool) -> None:
    """Refuse a latency limit, a latency setting or `quantize` where it cannot act."""
    if not (built_in or runs_own_code(settings)):
        if settings.max_latency is not None:
            raise UsageError("evolve cannot time your trainer's models. Remove --max-latency.")
        for name in settings.latency.model_dump(exclude_defaults=True):
            raise UsageError(f"evolve cannot time your trainer's models. Remove latency.{name}.")
    if settings.quantize and not built_in:
        raise UsageError("Only the built-in trainer can score a model in int8. Remove --quantize.")
    if settings.quantize and settings.latency.runtime == "torch":
        raise UsageError("--quantize int8 runs in ONNX Runtime. Remove --latency-runtime torch.")
    if settings.quantize and settings.parallel is not None:
        raise UsageError(
            "--quantize does not work with --parallel. Remove it, and export with --int8."
        )
    if settings.timing.runtime == "onnx" and importlib.util.find_spec("onnxruntime") is None:
        raise missing_extra("onnx", "--quantize" if settings.quantize else "--latency-runtime onnx")


def check_pipeline(settings: Settings) -> None:
    """Refuse settings that pipeline parallelism cannot run, and `pipeline.*` without it."""
    options, devices = settings.pipeline, settings.devices_per_trial
    if settings.parallel != "pipeline":
        for name in options.model_dump(exclude_defaults=True):
            raise UsageError(f"pipeline.{name} needs --parallel pipeline. Add that, or remove it.")
        return
    if SPACES.get(settings.space, settings.space) not in (SPACES["pretrained"], SPACES["text"]):
        raise UsageError(
            "--parallel pipeline cuts only the models of --space pretrained and --space text into "
            "stages. Use --parallel ddp or deepspeed."
        )
    if settings.pretrained.min_depth < 1:
        raise UsageError("--parallel pipeline takes whole models. Remove pretrained.min_depth.")
    if True in _values(settings, "compile"):
        raise UsageError("train.compile does not work with --parallel pipeline. Remove one.")
    if "fp16" in _values(settings, "precision"):
        raise UsageError(
            "A pipeline's stages have no common loss scale for fp16. Use bf16 or fp32."
        )
    most = min(_values(settings, "batch_size")) // (2 * max(_values(settings, "accumulate")))
    if most < devices:
        raise UsageError(
            f"Each pass must give 2 examples to each of {devices} stages. Raise --batch-size, or "
            "lower train.accumulate or --devices-per-trial."
        )
    if options.micro_batches is not None and not devices <= options.micro_batches <= most:
        raise UsageError(
            f"pipeline.micro_batches must be from {devices}, one for each stage, to {most}, which "
            "leaves 2 examples in each. Change it, or remove it."
        )


def _values(settings: Settings, name: str) -> list[Any]:
    """Return the value of `train.NAME`, and the values that its gene lists if it is searched."""
    gene = settings.genes.get(f"train.{name}")
    return [getattr(settings.train, name), *((gene and gene.values) or ())]
