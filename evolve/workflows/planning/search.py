"""Planning a search, in which the space's own networks come first and children inherit."""

from __future__ import annotations

from dataclasses import replace

from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.workflows.planning.plan import Plan, assemble_plan


def plan_search(given: Overrides, stored: Settings | None = None) -> Plan:
    """Plan a new search, or the continuation of one that has these `stored` settings."""
    if given.values.get("build") is not None:
        given = replace(given, values={"space": "own", **given.values})
    plan = assemble_plan(given, stored)
    opens = plan.strategy.takes_openers and not plan.settings.genome
    return replace(plan, openers=plan.workload.space.openers() if opens else (), inherits=True)
