"""Planning a sweep over the values that a sweep file gives."""

from __future__ import annotations

import logging
from dataclasses import replace

from evolve.record.folder import RunFolder
from evolve.reporting.text import printable
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.settings.sweeps.file import Sweep
from evolve.sweeps.credentials import move_secrets
from evolve.sweeps.methods import as_method
from evolve.sweeps.script import check_runnable
from evolve.sweeps.space import NAME, SweepSpace, runs_own_code
from evolve.sweeps.tune.grid import grid_openers
from evolve.workflows.planning.plan import Plan, assemble_plan


def plan_sweep(given: Overrides, stored: Settings | None = None) -> Plan:
    """Plan a sweep, whose trials inherit weights only if their code calls `evolve.inherit`."""
    plan = assemble_plan(_without_secrets(given, stored), stored)
    sweep = plan.settings.sweep
    modules = sweep.folder if sweep.function else None
    plan = replace(plan, strategy=as_method(plan.strategy), target=sweep.target, modules=modules)
    return replace(plan, inherits=runs_own_code(plan.settings), openers=grid_openers(plan.strategy))


def _without_secrets(given: Overrides, stored: Settings | None) -> Overrides:
    """Replace the secrets in the given command and parameters by environment variables."""
    command, parameters = given.values.get("sweep.command"), given.values.get("sweep.parameters")
    if not isinstance(parameters, str) or not isinstance(command, list | tuple | None):
        return given
    written = (command and tuple(map(str, command)), parameters)
    if stored and written == (stored.sweep.command, stored.sweep.parameters):
        return given  # a resumed run keeps the genes that it recorded
    command, parameters = move_secrets(*written)
    moved = {"sweep.parameters": parameters} | ({"sweep.command": command} if command else {})
    return replace(given, values=given.values | moved)


def runnable(read: Sweep, resume: bool) -> Overrides:
    """Return the sweep's settings, after refusing a command or setting that cannot work."""
    values = read.given.values
    if resume and RunFolder(str(values.get("out"))).holds_run():
        for fault in read.idle:
            logging.getLogger("evolve").warning("%s", printable(fault))
    else:
        read.check_settings()
    if values["space"] == NAME and "trainer" not in values:
        names = {name for name in values if name.startswith("sweep.")} - {"sweep.example"}
        own = Overrides({name: values[name] for name in names})
        check_runnable(SweepSpace(own.settings({})))
    return read.given
