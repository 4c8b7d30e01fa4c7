"""A search: the space's own networks first, and children that inherit."""

from __future__ import annotations

from dataclasses import replace

from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.workflows.plan import Plan, assemble_plan


def plan_search(given: Overrides, stored: Settings | None = None) -> Plan:
    if given.values.get("build") is not None:
        given = replace(given, values={"space": "own", **given.values})
    plan = assemble_plan(given, stored)
    openers = () if plan.settings.genome else plan.workload.space.openers()
    return replace(plan, openers=openers, inherits=True)
