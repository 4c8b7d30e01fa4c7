"""From what the user gave to everything that a run needs, checked before anything is written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from evolve.control.spaces import make_space, space_class
from evolve.core.job import Workload
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.errors import UsageError, unknown
from evolve.executors import Executor, Hardware
from evolve.plugins import (
    ADOPT,
    EXECUTORS,
    STRATEGIES,
    load_reference,
    reference_to,
    resolve,
)
from evolve.settings import Settings
from evolve.settings.given import Given
from evolve.settings.model import CHANGEABLE
from evolve.settings.presets import PRESETS
from evolve.strategies import Strategy
from evolve.strategies.halving import Halving
from evolve.strategies.stopping import Stopper
from evolve.sweeps.hyperband import Hyperband
from evolve.sweeps.methods import as_method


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

    @property
    def settings(self) -> Settings:
        return self.workload.settings


def make_plan(given: Given, stored: Settings | None = None) -> Plan:
    """Plan a new run, or the continuation of one that has these `stored` settings."""
    # From Python, these may be objects. The settings name them, and the plan holds them.
    objects = {
        name: value
        for name in ("space", "trainer", "strategy", "dataset")
        if not isinstance(value := given.values.get(name), str | None)
    }
    named = {name: reference_to(value) for name, value in objects.items()}
    given = Given(given.values | named, given.origins)
    base = stored.model_dump(mode="json") if stored else {}
    draft = given.settings(base)
    if stored:
        _check_unchanged(draft, stored)

    kind = space_class(draft.space, objects.get("space"))
    executor = resolve("executor", _executor_name(given, draft) or kind.executor, EXECUTORS)
    hardware = executor.survey(draft)
    if not stored:
        base = _defaults(given, draft, hardware, issubclass(kind, NeuralSpace))
    settings = given.settings(base).model_copy(update={"stream": hardware.stream})
    pickled = None
    if "dataset" in objects:
        name, pickled = load_reference(ADOPT)(objects["dataset"], settings.data)
        settings = settings.model_copy(update={"dataset": name})

    space = make_space(settings, given=kind, pickled=pickled)
    trainer = objects.get("trainer") or settings.trainer or kind.trainer
    if trainer is None:
        raise UsageError(
            f"The space {settings.space!r} has no trainer. Give one with "
            "--set trainer=module:function, or from Python as trainer=function."
        )
    problem = Problem(space)
    _check_metrics(problem, own_trainer=trainer == kind.trainer)
    strategy = _strategy(objects.get("strategy") or settings.strategy, problem)
    _check_limits(strategy)
    stopping = settings.early_stopping
    stopper: Stopper | None = Halving(problem, stopping) if stopping.enabled else None
    if (sweep := settings.sweep).parameters is not None:
        strategy = as_method(strategy)
        stopper = Hyperband(sweep.bands, sweep.eta) if sweep.bands else stopper
    data = space.data if isinstance(space, NeuralSpace) else None
    workload = Workload(settings, space, data, pickled)
    return Plan(workload, problem, strategy, stopper, trainer, executor, hardware)


def _executor_name(given: Given, settings: Settings) -> str | None:
    if not given.values.get("ray_address"):
        return settings.executor
    if given.values.get("executor") not in (None, "ray"):
        raise UsageError(
            f"--ray-address needs --executor ray, not {settings.executor}. Remove one."
        )
    given.values["executor"] = "ray"
    return "ray"


def _defaults(given: Given, draft: Settings, hardware: Hardware, neural: bool) -> dict[str, Any]:
    """The preset, and the data set that suits the hardware."""
    small = neural and not draft.dataset and not hardware.accelerated
    preset = draft.preset if "preset" in given.values else "quick" if small else "standard"
    defaults: dict[str, Any] = {"preset": preset}
    if neural:
        defaults["dataset"] = "cifar10" if hardware.accelerated else "digits"
    defaults |= PRESETS[preset]
    if draft.time is not None:
        defaults["trials"] = None  # whoever gives only a time means to use it
    return defaults


def _check_unchanged(settings: Settings, stored: Settings) -> None:
    new, old = (Given().add(s.model_dump(mode="json")).values for s in (settings, stored))
    changes = [
        f"{name} is {new.get(name)!r} but was {old.get(name)!r}"
        for name in sorted((new.keys() | old.keys()) - CHANGEABLE)
        if new.get(name) != old.get(name) and name.partition(".")[0] not in CHANGEABLE
    ]
    if changes:
        raise UsageError(
            f"A resumed run must keep its settings, and {'; '.join(changes)}. Leave that as it "
            "was, or start a new run with another --out (--start-from carries the front over)."
        )


def _strategy(choice: Any, problem: Problem) -> Strategy:
    if isinstance(choice, str):
        choice = resolve("strategy", choice, STRATEGIES)
    if isinstance(choice, type) and issubclass(choice, Strategy):
        return choice(problem)
    if isinstance(choice, type) or not hasattr(choice, "sample_independent"):
        raise UsageError(
            f"The strategy {problem.settings.strategy!r} must be a subclass of "
            "evolve.strategies.Strategy or an Optuna sampler object. To resume a run that used "
            "a sampler object, pass one again: evolve.search(strategy=..., out=..., resume=True)."
        )
    from evolve.strategies.optuna import OptunaStrategy

    return OptunaStrategy(problem, choice)


def _check_metrics(problem: Problem, own_trainer: bool) -> None:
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


def _check_limits(strategy: Strategy) -> None:
    problem = strategy.problem
    if not problem.limits:
        return
    nearest = strategy.sampler.nearest_to_limits(np.random.default_rng(0))
    if not problem.admits(nearest):
        cost = problem.cost(nearest)
        limits = " and ".join(f"--max-{name} {top:,.0f}" for name, top in problem.limits.items())
        found = " and ".join(f"{cost[name]:,.0f} {name}" for name in problem.limits)
        shrink = ", or lower --init-channels or --layers" * isinstance(problem.space, NeuralSpace)
        raise UsageError(
            f"No genome meets {limits}: the smallest found has {found}. Raise the limit{shrink}."
        )
