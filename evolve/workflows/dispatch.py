"""Chooses the workflow that the user's settings describe, and runs it to the end."""

from __future__ import annotations

from evolve.runs.run import Run
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.workflows.first_trials.gathering import Begin, begin
from evolve.workflows.planning.carried_settings import with_carried_settings
from evolve.workflows.planning.plan import Plan
from evolve.workflows.planning.search import plan_search
from evolve.workflows.planning.sweep import plan_sweep
from evolve.workflows.retraining.retrain import confirm, plan_retraining
from evolve.workflows.running.launch import Displays, launch


def make_plan(given: Overrides, stored: Settings | None = None) -> Plan:
    """Plan a new run, or the continuation of one that has these `stored` settings."""
    if stored is None and not given.carried:
        given = with_carried_settings(given)
    swept = stored.sweep.parameters if stored else given.carried.get("sweep.parameters")
    if given.values.get("sweep.parameters", swept):
        return plan_sweep(given, stored)
    if given.values.get("retrain.sources", stored and stored.retrain.sources):
        return plan_retraining(given, stored)
    return plan_search(given, stored)


def start(given: Overrides, resume: bool, displays: Displays, begin: Begin = begin) -> Run:
    """Plan and run to the end, and then retrain the Pareto front if `confirm` is set."""
    run = launch(make_plan, given, resume, displays(), begin=begin)
    due = run.settings.confirm and run.front and not run.stopped
    return confirm(run, given, displays) if due else run
