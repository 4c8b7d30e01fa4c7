"""Asking a run's controller to stop, or to try a genome. Each request is checked at once."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from typing import Any

from evolve.blobs import is_url
from evolve.core.asking import as_json
from evolve.core.genes import Genome
from evolve.core.problem import Problem
from evolve.errors import UsageError, unknown
from evolve.record.folder import RunFolder
from evolve.record.requests import Enqueue, Requests, StopRun, StopTrial
from evolve.runs.failures import python_objects
from evolve.runs.run import Run
from evolve.settings.components import make_space
from evolve.strategies.base import proposal_rng


def stop(run: str | os.PathLike[str], trial: int | None = None) -> bool:
    """Ask for a trial to be stopped, or else the run. Returns whether a controller is live.

    Without one the run needs no stopping, and a trial is stopped when the run is resumed.
    """
    folder = _folder(run)
    live = folder.is_locked()
    if trial is not None:
        if (state := Run(folder.path).trial(trial).state) != "running":
            raise UsageError(f"Trial {trial} is {state} already. evolve status lists the running.")
        Requests(folder).add(StopTrial(trial))
    elif live:
        Requests(folder).add(StopRun())
    return live


def enqueue(
    run: str | os.PathLike[str], values: Mapping[str, Any] | None = None, /, **more: Any
) -> Genome:
    """Queue a trial with these gene values for the run to try next, and return its genome.

    The other genes are the best trial's, or are drawn at random while there is none.
    """
    folder, values = _folder(run), {**(values or {}), **more}
    opened, requests = Run(folder.path), Requests(folder)
    if opened.settings.retrain.sources:
        raise UsageError(f"{folder.path} is a retraining, which takes no other trials.")
    problem = Problem(make_space(opened.settings, opened.data))
    values = _declared(values, problem) if problem.space.declares_genes else _asked(values, opened)
    rng = proposal_rng(opened.settings.seed, len(opened.trials) + len(requests.waiting()))
    rest = opened.best.genome if opened.best else problem.sample(rng)
    genome = problem.checked(problem.fill(rest | values, rng))
    for name in values.keys() - genome.keys():
        raise UsageError(f"The other values make {name} inactive. Change them, or leave it out.")
    problem.observe([trial for trial in opened.trials if trial.state != "running"])
    # A network that only the controller's process can build is checked there.
    if "build" not in python_objects(opened.settings) and not problem.admits(genome):
        raise UsageError(f"{genome} is invalid in the space or over the limits. Change a value.")
    requests.add(Enqueue(genome))
    if opened.settings.time is not None and opened.seconds >= opened.settings.time:
        logging.getLogger("evolve").warning(
            "The run has used up its time. Resume it with a --time above %.0fs.", opened.seconds
        )
    return genome


def _declared(values: Genome, problem: Problem) -> Genome:
    """Refuse unknown names, and turn a value into text if its gene has it only as text."""
    genes = {gene.name: gene for gene in problem.genes}
    for name in values.keys() - genes.keys():
        raise unknown("gene", name, genes)
    for name, value in values.items():
        if not genes[name].allows(value) and genes[name].allows(str(value)):
            values[name] = str(value)  # a choice that is text, though it reads as a number
    return values


def _asked(values: Genome, run: Run) -> Genome:
    """Refuse names that an Optuna objective has not asked for, once a trial is complete."""
    names = dict.fromkeys(name for trial in run.trials for name in trial.genome)
    for name in values.keys() - names.keys() if run.best else ():
        raise unknown("gene", name, names)
    return {name: as_json(value) for name, value in values.items()}


def _folder(run: str | os.PathLike[str]) -> RunFolder:
    if is_url(os.fspath(run)):
        raise UsageError("Give the run's folder, on its controller's machine, and not its URL.")
    folder = RunFolder(os.fspath(run))
    folder.check_readable()
    return folder
