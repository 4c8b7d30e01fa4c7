"""Turning what the user gave into the parts of a run, checked before anything is written."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from evolve.core.genes import Genome
from evolve.core.job import Workload
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace, Space
from evolve.core.tensors import FUNCTIONS, TensorSpace, name_of
from evolve.errors import UsageError, unknown
from evolve.executors import Executor, Hardware, Setup
from evolve.executors.config import SlurmSettings
from evolve.executors.devices import usable_cores
from evolve.plugins import (
    CHECK_PIPELINE,
    CHECK_TASK,
    EXECUTORS,
    STRATEGIES,
    load_reference,
    resolve,
    stored_name,
)
from evolve.presets.resolve import Resolved
from evolve.presets.resolve import resolve as resolve_settings
from evolve.settings import Settings
from evolve.settings.components import adopt_dataset, make_space, space_class, strategy_class
from evolve.settings.overrides import STREAMS, Overrides, flat
from evolve.strategies import Strategy
from evolve.strategies.halving import Halving
from evolve.strategies.hyperband import Hyperband
from evolve.strategies.stopping import Stopper
from evolve.workflows.planning.checks import (
    check_bands,
    check_choices,
    check_functions,
    check_limits,
    check_metrics,
    check_pipeline,
    check_pretrained,
    check_training,
    check_unchanged,
    check_unlabeled,
)


@dataclass(frozen=True)
class Plan:
    """Everything needed to launch a run, built from its settings and checked for consistency."""

    workload: Workload
    problem: Problem
    strategy: Strategy
    stopper: Stopper | None
    trainer: Any
    executor: type[Executor]
    hardware: Hardware
    openers: Sequence[Genome] = ()
    """The genomes that the space wants tried first, after those of `--start-from`."""
    inherits: bool = False
    target: float | None = None
    """The value of the first objective at which the run ends."""
    modules: str | None = None
    """A folder from which the trainer imports the user's code."""
    origins: Mapping[str, str] = field(default_factory=dict)
    """Where each setting that is not at its default came from, by dotted name."""

    @property
    def settings(self) -> Settings:
        return cast(Settings, self.workload.settings)

    def placed(self, setup: Setup) -> Setup:
        """Return `setup` with the dataset and code folder that remote workers need."""
        return replace(setup, dataset=self.settings.dataset, modules=self.modules)


def with_objects_named(given: Overrides) -> tuple[Overrides, dict[str, Any]]:
    """Replace settings given as Python objects by their names, and return the objects too."""
    objects = {
        name: value
        for name in ("space", "trainer", "strategy", "dataset", *FUNCTIONS)
        if not isinstance(value := given.values.get(name), str | None)
    }
    named = {n: name_of(v) if n in FUNCTIONS else stored_name(v) for n, v in objects.items()}
    return replace(given, values=given.values | named), objects


def assemble_plan(given: Overrides, stored: Settings | None) -> Plan:
    """Resolve the settings, and build and check the parts that every kind of run has."""
    given, objects = with_objects_named(given)
    base = stored.model_dump(mode="json") if stored else given.carried
    draft = given.settings(base)
    if stored:
        check_unchanged(draft, stored)

    with given.about("space"):
        kind = space_class(draft.space, objects.get("space"))
    check_functions(draft, kind)
    where = _executor_name(given, draft) or kind.executor
    with given.about("executor"):
        executor = resolve("executor", where, EXECUTORS)
    with given.about("stream"):
        if where in EXECUTORS and {part.strip() for part in draft.stream.split(",")} - {*STREAMS}:
            raise unknown("stream", draft.stream, STREAMS)
        hardware = executor.survey(draft)
    if stored:
        origins = dict.fromkeys(flat(base), "the stored run") | dict.fromkeys(given.values, "given")
        resolved = Resolved(given.settings(base), origins)
    else:
        resolved = resolve_settings(given, hardware.accelerated, objects)
    try:
        return _build(resolved, given, objects, executor, hardware, new=stored is None)
    except UsageError as error:
        raise resolved.explained(error) from error.__cause__


def _build(
    resolved: Resolved,
    given: Overrides,
    objects: Mapping[str, Any],
    executor: type[Executor],
    hardware: Hardware,
    new: bool,
) -> Plan:
    """Build the space, the strategy and the stopper, and refuse settings that do not fit them."""
    settings = resolved.settings.model_copy(update={"stream": hardware.stream})
    origins = dict(resolved.origins)
    if settings.stream != resolved.settings.stream:
        origins["stream"] = "this machine"
    kind = space_class(settings.space, objects.get("space"))
    if new and not settings.retrain.sources:  # stored runs may have such settings
        check_pretrained(settings)
    pickled = None
    if "dataset" in objects:
        settings, pickled = adopt_dataset(settings, kind, objects["dataset"])

    trainer = objects.get("trainer") or settings.trainer or kind.trainer
    if trainer is None:
        raise UsageError(
            f"The space {settings.space!r} has no trainer. Give one with "
            "--set trainer=module:function, or from Python as trainer=function."
        )
    check_training(settings, built_in=issubclass(kind, NeuralSpace) and trainer == kind.trainer)
    check_pipeline(settings)
    classifies = issubclass(kind, NeuralSpace) and kind.inputs != "tensors"
    with given.about("strategy"):
        chooser = strategy_class(objects.get("strategy") or settings.strategy)
    check_unlabeled(settings, chooser, classifies and trainer == kind.trainer)
    if new and issubclass(kind, NeuralSpace):
        settings = settings.model_copy(update=(supplied := kind.supplied(settings)))
        origins |= dict.fromkeys(supplied, f"the space {settings.space}")
    space = make_space(settings, given=kind, pickled=pickled, functions=objects)
    named = "objectives" in given.values or "objectives" in given.carried
    if new and not named and trainer == kind.trainer and (balanced := _balanced_objectives(space)):
        space.settings = settings = settings.model_copy(update={"objectives": balanced})
        origins["objectives"] = "the data's imbalanced classes"
    problem = Problem(space)
    if isinstance(space, TensorSpace):
        load_reference(CHECK_TASK)(space, pickled)
    if settings.parallel == "pipeline":
        load_reference(CHECK_PIPELINE)(space)
    check_metrics(problem, own_trainer=trainer == kind.trainer)
    with given.about("strategy"):
        strategy = _strategy(objects.get("strategy") or settings.strategy, problem)
    check_choices(strategy, settings)
    check_limits(strategy)
    if strategy.trains_few:  # more cores must speed up the best network, and not only add others
        hardware = replace(hardware, cores_per_worker=math.isqrt(usable_cores()))
    stopping = settings.early_stopping
    stopper: Stopper | None = None
    if stopping.enabled and stopping.bands:
        check_bands(given.values if new else ())
        stopper = Hyperband(stopping.bands, stopping.reduction)
    elif stopping.enabled:
        epochs = settings.train.epochs if trainer == NeuralSpace.trainer else None
        stopper = Halving(problem, stopping, epochs)
    data = space.data if isinstance(space, NeuralSpace) else None
    workload = Workload(settings, space, data, pickled)
    return Plan(workload, problem, strategy, stopper, trainer, executor, hardware, origins=origins)


def _balanced_objectives(space: Space) -> tuple[str, ...]:
    """Give the default objectives with `balanced_acc` for `valid_acc`, if classes are imbalanced.

    Otherwise a network that always names the largest class could be the best.
    """
    names = space.settings.objectives or space.objectives
    is_imbalanced = isinstance(space, NeuralSpace) and space.data.is_imbalanced
    if not is_imbalanced or "valid_acc" not in names or "balanced_acc" in names:
        return ()
    return tuple("balanced_acc" if name == "valid_acc" else name for name in names)


def _executor_name(given: Overrides, settings: Settings) -> str | None:
    if settings.executor is None and settings.slurm != SlurmSettings():
        raise UsageError("The slurm settings need --executor slurm, or trials would run here.")
    if not given.values.get("ray_address"):
        return settings.executor
    if given.values.get("executor") not in (None, "ray"):
        raise UsageError(
            f"--ray-address needs --executor ray, not {settings.executor}. Remove one."
        )
    given.values["executor"] = "ray"
    return "ray"


def _strategy(choice: Any, problem: Problem) -> Strategy:
    if isinstance(choice, str):
        choice = resolve("strategy", choice, STRATEGIES)
    if isinstance(choice, type) and issubclass(choice, Strategy):
        return choice(problem)
    if isinstance(choice, type) or not hasattr(choice, "sample_independent"):
        raise UsageError(
            f"The strategy {cast(Settings, problem.settings).strategy!r} must be a subclass of "
            "evolve.strategies.Strategy or an Optuna sampler object. To resume a run that used "
            "a sampler object, pass one again: evolve.search(strategy=..., out=..., resume=True)."
        )
    from evolve.strategies.optuna import OptunaStrategy

    return OptunaStrategy(problem, choice)
