"""Lists the trials that a sweep would start, for `evolve sweep --dry-run`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evolve.control.proposer import Proposer
from evolve.core.history import History
from evolve.files.secrets import json_without_secrets
from evolve.settings.overrides import Overrides
from evolve.sweeps.command import Workspace, expand
from evolve.sweeps.parameters import config_of
from evolve.sweeps.space import SweepSpace
from evolve.workflows.first_trials.gathering import begin
from evolve.workflows.planning.plan import Plan


def preview(plan: Plan, trials: int, given: Overrides | None = None) -> Iterator[dict[str, Any]]:
    """Yield the `config` and `command` of a sweep's first trials, without running them."""
    settings, space = plan.settings, plan.workload.space
    sweep, parameters = settings.sweep, settings.sweep.declared()
    beginning = begin(plan, given or Overrides())
    proposer = Proposer(plan.strategy, beginning.seeds, plan.inherits)
    history = History(plan.problem.objectives, beginning.trials)
    while len(history) - history.imported < trials:
        trial = proposer.next_trial(history)
        if trial is None:
            return
        history.put(trial)
        workspace = Workspace.at(Path(settings.out or "RUN", "trials", str(trial.id)).absolute())
        config, command = workspace.fill(config_of(parameters, trial.genome)), None
        if isinstance(space, SweepSpace) and sweep.command:
            command = expand(sweep.command, sweep.program, config, workspace, space.variables)
        yield {"config": config, "command": json_without_secrets(command)}
