"""From what the user gave to everything that a run needs, checked before anything is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evolve.core.genes import Genome
from evolve.core.job import Workload
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.core.tensors import FUNCTIONS, TensorSpace, name_of
from evolve.errors import UsageError, unknown
from evolve.executors import Executor, Hardware, Setup
from evolve.plugins import (
    CHECK_PIPELINE,
    CHECK_TASK,
    EXECUTORS,
    STRATEGIES,
    load_reference,
    reference_to,
    resolve,
)
from evolve.settings import Settings
from evolve.settings.components import adopt_dataset, make_space, space_class, strategy_class
from evolve.settings.overrides import STREAMS, Overrides
from evolve.strategies import Strategy
from evolve.strategies.halving import Halving
from evolve.strategies.hyperband import Hyperband
from evolve.strategies.stopping import Stopper
from evolve.workflows.checks import (
    check_bands,
    check_choices,
    check_functions,
    check_limits,
    check_metrics,
    check_pipeline,
    check_pretrained,
    check_training,
    check_unchanged,
)
from evolve.workflows.defaults import defaults


@dataclass(frozen=True)
class Plan:
    """A run's parts, built and consistent with each other."""

    workload: Workload
    problem: Problem
    strategy: Strategy
    stopper: Stopper | None
    trainer: Any
    executor: type[Executor]
    hardware: Hardware
    openers: Sequence[Genome] = ()
    """Tried first, after the genomes of `--start-from`."""
    inherits: bool = False
    target: float | None = None
    """A value of the first objective that ends the run."""
    modules: str | None = None
    """A folder from which the trainer imports the user's code."""

    @property
    def settings(self) -> Settings:
        settings: Settings = self.workload.settings
        return settings

    def placed(self, setup: Setup) -> Setup:
        """The setup, with what workers on other machines must see or be sent."""
        return replace(setup, dataset=self.settings.dataset, modules=self.modules)


def assemble_plan(
    given: Overrides,
    stored: Settings | None,
    adjust: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Plan:
    """What all workflows have in common. `adjust` changes the defaults of a new run."""
    # From Python, these may be objects. The settings name them, and the plan holds them.
    objects = {
        name: value
        for name in ("space", "trainer", "strategy", "dataset", *FUNCTIONS)
        if not isinstance(value := given.values.get(name), str | None)
    }
    named = {n: name_of(v) if n in FUNCTIONS else reference_to(v) for n, v in objects.items()}
    given = replace(given, values=given.values | named)
    base = stored.model_dump(mode="json") if stored else given.carried
    draft = given.settings(base)
    if stored:
        check_unchanged(draft, stored)

    with given.about("space"):
        kind = space_class(draft.space, objects.get("space"))
    check_functions(draft, kind)
    if not (stored or draft.retrain.sources):  # an earlier release accepted them
        check_pretrained(draft)
    where = _executor_name(given, draft) or kind.executor
    with given.about("executor"):
        executor = resolve("executor", where, EXECUTORS)
    with given.about("stream"):
        if where in EXECUTORS and {part.strip() for part in draft.stream.split(",")} - {*STREAMS}:
            raise unknown("stream", draft.stream, STREAMS)
        hardware = executor.survey(draft)
    if not stored:
        with given.about("strategy"):
            chooser = strategy_class(objects.get("strategy") or draft.strategy)
        base = adjust(defaults(given, draft, hardware, kind, chooser))
        if given.carried:  # whose genes are all that there are
            base = {n: v for n, v in base.items() if not n.startswith("genes.")} | given.carried
    settings = given.settings(base).model_copy(update={"stream": hardware.stream})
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
    if not stored and issubclass(kind, NeuralSpace):
        settings = settings.model_copy(update=kind.supplied(settings))
    space = make_space(settings, given=kind, pickled=pickled, functions=objects)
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
    stopping = settings.early_stopping
    stopper: Stopper | None = None
    if stopping.enabled and stopping.bands:
        check_bands(given.values if stored is None else ())
        stopper = Hyperband(stopping.bands, stopping.reduction)
    elif stopping.enabled:
        epochs = settings.train.epochs if trainer == NeuralSpace.trainer else None
        stopper = Halving(problem, stopping, epochs)
    data = space.data if isinstance(space, NeuralSpace) else None
    workload = Workload(settings, space, data, pickled)
    return Plan(workload, problem, strategy, stopper, trainer, executor, hardware)


def _executor_name(given: Overrides, settings: Settings) -> str | None:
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
            f"The strategy {problem.space.settings.strategy!r} must be a subclass of "
            "evolve.strategies.Strategy or an Optuna sampler object. To resume a run that used "
            "a sampler object, pass one again: evolve.search(strategy=..., out=..., resume=True)."
        )
    from evolve.strategies.optuna import OptunaStrategy

    return OptunaStrategy(problem, choice)
