"""A sweep: the values that its file gives, each from scratch unless the code inherits."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

from evolve.record.folder import RunFolder
from evolve.reporting.text import printable
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.settings.sweeps.file import Sweep
from evolve.sweeps.methods import as_method
from evolve.sweeps.script import check_runnable
from evolve.sweeps.space import NAME, SweepSpace, runs_own_code
from evolve.workflows.plan import Plan, assemble_plan


def plan_sweep(given: Overrides, stored: Settings | None = None) -> Plan:
    """A head start would confound the values that a sweep compares, so the code must ask for it."""
    plan = assemble_plan(given, stored, _defaults)
    sweep = plan.settings.sweep
    modules = sweep.folder if sweep.function else None
    plan = replace(plan, strategy=as_method(plan.strategy), target=sweep.target, modules=modules)
    return replace(plan, inherits=runs_own_code(plan.settings))


def _defaults(preset: dict[str, Any]) -> dict[str, Any]:
    """As in W&B, only a sweep's file or flags vary its values, limit it or stop its trials."""
    fixed = {name: value for name, value in preset.items() if not name.startswith("genes.")}
    return fixed | {"trials": None, "early_stopping.enabled": False}


def runnable(read: Sweep, resume: bool) -> Overrides:
    """The sweep's settings. What cannot start or cannot act is refused before a run is created."""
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
