"""Our strategies as a searcher for a user's own Ray Tune `Tuner`."""

from __future__ import annotations

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from evolve.control.proposer import Proposer
from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.objectives import Objective
from evolve.core.problem import Problem
from evolve.core.trial import Trial
from evolve.errors import UsageError, missing_extra
from evolve.plugins import STRATEGIES, resolve
from evolve.settings.overrides import Overrides
from evolve.strategies.base import Strategy, proposal_rng

try:
    from ray.tune.result import DEFAULT_METRIC
    from ray.tune.search import Searcher
    from ray.tune.utils import flatten_dict
except ImportError:
    raise missing_extra("ray", "The Ray Tune searcher") from None

from evolve.integrations.tune_space import Config, Cost, TuneSpace

__all__ = ["EvolveSearch"]

_FORMAT = 1
_SAVED = ("id", "genome", "key", "state", "metrics", "parents", "notes", "order")


class EvolveSearch(Searcher):
    """A Ray Tune searcher that runs one of evolve's strategies, for one to four metrics.

    No config is suggested twice. A trial is judged by its last result, also when a scheduler has
    stopped it. One that raises or ends on a value that is not finite counts as failed.

    Args:
        strategy: A name that `--strategy` takes, or a subclass of `evolve.strategies.Strategy`.
        metric: A reported metric or a list of them. By default, the TuneConfig's.
        mode: "min" or "max", or a list with one for each metric. By default the TuneConfig's
            for its own metric, and otherwise what a name such as `val_loss` makes plain.
        cost: Computes the last of several metrics from a config, without running the trial. It is
            called hundreds of times per trial.
        points_to_evaluate: Configs to try first. What one leaves out is drawn at random.
        seed: Makes a sequential search repeatable.
        evolution: The `evolution` settings, such as `{"population": 40}`.
    """

    def __init__(
        self,
        strategy: str | type[Strategy] = "surrogate",
        *,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        cost: Cost | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        seed: int | None = None,
        evolution: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        kind = resolve("strategy", strategy, STRATEGIES) if isinstance(strategy, str) else strategy
        if not (isinstance(kind, type) and issubclass(kind, Strategy)):
            raise UsageError(
                f"The strategy {strategy!r} must be a name such as 'surrogate', or a subclass of "
                "evolve.strategies.Strategy."
            )
        if kind.continues:
            raise UsageError(
                f"The strategy {strategy!r} moves checkpoints between trials, which in Tune only a "
                "scheduler can. Choose another, or use Tune's PopulationBasedTraining."
            )
        self._kind: type[Strategy] = kind
        self._names = [metric] if isinstance(metric, str) else list(metric or ())
        self._modes = mode
        self._cost = cost
        self._points = list(points_to_evaluate or ())
        if not all(isinstance(point, Mapping) for point in self._points):
            raise UsageError("points_to_evaluate must be a list of configs: [{'lr': 0.01}, ...].")
        seed = secrets.randbits(63) if seed is None else seed
        self._settings = Overrides().add({"seed": seed, "evolution": evolution}).settings({})
        self._param_space: Config = {}

        self._trials: dict[str, Trial] = {}
        """Every suggested trial, by Tune's id. A checkpoint holds these, the space and the seed."""
        self._live: dict[str, Config | None] = {}
        """The last result of each trial that this process has seen running."""
        self._search: _Search | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_search": None}  # strategies need not be picklable

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: Config, **spec: Any
    ) -> bool:
        names = self._names or [metric or DEFAULT_METRIC]
        if not (self._names or metric or self._modes or mode):
            raise UsageError(
                "EvolveSearch has no metric. Write EvolveSearch(metric='loss', mode='min'), with "
                "lists for several, or give the TuneConfig a metric and mode."
            )
        if self._cost is not None and len(names) == 1:
            raise UsageError(
                "EvolveSearch's `cost` computes the last of several metrics, and there is one. "
                "Report the cost and add it to `metric`, or drop `cost`."
            )
        tunes_modes = [mode if name == (metric or DEFAULT_METRIC) else None for name in names]
        self._aim(config, tuple(map(str, _objectives(names, self._modes or tunes_modes))))
        return True

    def _aim(self, param_space: Config, objectives: tuple[str, ...] | None) -> None:
        """Set the space and objectives. Raise if the trials held were run with other ones."""
        settings = self._settings.model_copy(update={"objectives": objectives})
        if self._trials and (
            objectives != self._settings.objectives
            or not TuneSpace(settings, param_space).equals(TuneSpace(settings, self._param_space))
        ):
            raise UsageError(
                "This EvolveSearch holds trials of another param_space or other metrics. Restore "
                "it with the ones it had, or make a new one and pass the best configs as "
                "points_to_evaluate."
            )
        self._settings, self._param_space, self._search = settings, param_space, None
        names: Any = [objective.name for objective in self._started().history.objectives]
        self._metric = names  # Tune checks that trials report these

    def _started(self) -> _Search:
        if self._search is None:
            space = TuneSpace(self._settings, self._param_space, self._cost)
            self._search = _Search(space, self._kind, self._points, list(self._trials.values()))
        return self._search

    def suggest(self, trial_id: str) -> Any:
        search = self._started()
        if (trial := search.next_trial()) is None:
            return None if self._live else Searcher.FINISHED
        self._trials[trial_id], self._live[trial_id] = trial, None
        return search.space.suggestion(trial.genome)

    def on_trial_result(self, trial_id: str, result: Config) -> None:
        self._live[trial_id] = result

    def on_trial_complete(
        self, trial_id: str, result: Config | None = None, error: bool = False
    ) -> None:
        search, last = self._started(), self._live.pop(trial_id, None)
        result = {} if error else result or last or {}  # a paused trial ends without a result
        if (trial_id := self._known_as(trial_id, result)) not in self._trials:
            return
        before = self._trials[trial_id]
        scores = {o.name: _score(result.get(o.name)) for o in search.history.objectives}
        order = 1 + max(trial.order for trial in self._trials.values())
        if all(map(math.isfinite, scores.values())):
            self._trials[trial_id] = replace(before, state="complete", metrics=scores, order=order)
        else:
            self._trials[trial_id] = replace(before, state="failed", order=order)
        if before.state == "running":
            search.history.put(self._trials[trial_id])
        else:  # a restored Tuner ran it again, and a history's finished trials cannot change
            self._search = None

    def _known_as(self, trial_id: str, result: Config) -> str:
        """Return a trial's original id, if `Tuner.restore(restart_errored=True)` renamed it."""
        if trial_id not in self._trials and result:
            for known, trial in self._trials.items():
                config = flatten_dict({"config": self._started().space.suggestion(trial.genome)})
                if trial.state == "failed" and config.items() <= result.items():
                    return known
        return trial_id

    def save(self, checkpoint_path: str) -> None:
        """Pickle the searcher's state to `checkpoint_path`, using none of evolve's classes."""
        state = {
            "format": _FORMAT,
            "settings": self._settings.model_dump(include={"seed", "objectives"}),
            # `Tuner.restore` tells a searcher the space only if the user passes it again.
            "param_space": self._param_space,
            "trials": {
                trial_id: {name: getattr(trial, name) for name in _SAVED}
                for trial_id, trial in self._trials.items()
            },
        }
        Path(checkpoint_path).write_bytes(cloudpickle.dumps(state))

    def restore(self, checkpoint_path: str) -> None:
        state = cloudpickle.loads(Path(checkpoint_path).read_bytes())
        if not isinstance(state, dict) or state.get("format") != _FORMAT:
            raise UsageError(
                f"{checkpoint_path} was saved by another searcher or by a newer evolve. Restore it "
                "with the one that saved it."
            )
        param_space, objectives = self._param_space, self._settings.objectives
        self._settings = self._settings.model_copy(update=state["settings"])
        self._param_space, self._live = state["param_space"], {}
        self._trials = {name: Trial(**fields) for name, fields in state["trials"].items()}
        self._aim(param_space or self._param_space, objectives or self._settings.objectives)


class _Search:
    """Runs a strategy on a Tune `param_space`. It can be rebuilt from the trials at any time."""

    def __init__(
        self,
        space: TuneSpace,
        kind: type[Strategy],
        points: Sequence[Mapping[str, Any]],
        trials: Sequence[Trial],
    ) -> None:
        self.space = space
        problem = Problem(space)
        self.history = history = History(problem.objectives, trials)
        seeds: dict[str, Genome] = {}
        for number, point in enumerate(points):
            genome = problem.fill(space.values(point), proposal_rng(space.settings.seed, number))
            seeds.setdefault(problem.key(genome), genome)
        # A starting point's index is its trial's id, so the untried points go after the trials.
        tried = [trial.genome for trial in trials]
        untried = [genome for key, genome in seeds.items() if key not in history.keys]
        self._proposer = Proposer(kind(problem), tried + untried, inherits=False)
        self._nothing_after = -1
        """The number of finished trials at which the strategy last had nothing to propose."""

    def next_trial(self) -> Trial | None:
        """Propose and record a new running trial, or return None if there is none to try now."""
        finished = len(self.history.finished)
        if self._nothing_after == finished:  # Tune asks again many times a second
            return None
        if (trial := self._proposer.next_trial(self.history)) is None:
            self._nothing_after = finished
        else:
            self.history.put(trial)
        return trial


def _objectives(names: Sequence[str], modes: str | Sequence[str | None]) -> list[Objective]:
    each = [modes] * len(names) if isinstance(modes, str) else list(modes)
    if len(each) != len(names) or not set(each) <= {"min", "max", None}:
        raise UsageError(
            f"The mode {modes!r} does not suit the metrics {list(names)}. Give 'min' or 'max' for "
            "each."
        )
    if len(names) > 4 or len(set(names)) < len(names):
        raise UsageError(f"EvolveSearch takes up to 4 different metrics, not {list(names)}.")
    try:
        return [
            Objective(name, mode == "max" if mode else Objective.parse(name).maximize)
            for name, mode in zip(names, each, strict=True)
        ]
    except UsageError:
        raise UsageError(
            f"Cannot tell whether each of {list(names)} should rise or fall. Give EvolveSearch a "
            "mode, with 'min' or 'max' for each."
        ) from None


def _score(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
