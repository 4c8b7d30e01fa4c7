"""Training a search's trials again, as a run of its own inside the search's folder."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import statistics
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from evolve.blobs import BucketStore, is_url
from evolve.control.ledger import lineage_seed
from evolve.core.job import IMPORTED, BlobError, Start
from evolve.core.tensors import FUNCTIONS
from evolve.core.trial import Trial
from evolve.errors import RunError, UsageError
from evolve.presets import PRESETS
from evolve.record.folder import RunFolder
from evolve.record.mirror import Mirror
from evolve.record.study import Record
from evolve.reporting.retrained import schedule_line, summarise
from evolve.runs.run import Run
from evolve.settings import Settings
from evolve.settings.components import space_class
from evolve.settings.model import CHANGEABLE
from evolve.settings.network import SEARCHABLE
from evolve.settings.overrides import Overrides, flat
from evolve.settings.sweeps.applicable import idle_settings
from evolve.strategies.retraining import RetrainSource
from evolve.sweeps.space import runs_own_code
from evolve.workflows.planning.plan import Plan, assemble_plan, with_objects_named
from evolve.workflows.planning.sweep import plan_sweep
from evolve.workflows.retraining.schedules import RATE, schedule_for, settings_from_scratch
from evolve.workflows.running.code_versions import OutdatedRetrainingError
from evolve.workflows.running.launch import Displays, Planner, launch

_LONGEST_CONFIRMATION = 4
"""The default limit on a confirmation's epochs, as a multiple of one trial's epochs."""
_SEARCH_ONLY = (
    *("trials", "time", "trial_timeout", "start_from", "genome", "sweep", "early_stopping"),
    *("max_flops", "max_params", "max_latency", "confirm", "confirm_epochs", "wandb", "out"),
    *("from_run", "guide_only", "tie_margin", "train.distill", "unlabeled", "data.unlabeled_limit"),
)


@dataclass(frozen=True)
class Request:
    """Says which of a search's trials to retrain, and how."""

    trials: Sequence[int] = ()
    """The ids of the trials to retrain. If it is empty, the Pareto front is retrained."""
    seeds: int = 1
    onward: bool = False
    final: bool = True
    """Whether to use the final recipe and score on the test split."""


def plan_retraining(given: Overrides, stored: Settings | None = None) -> Plan:
    plan = assemble_plan(given, stored)
    workload = replace(plan.workload, uses_test_split=plan.settings.retrain.test)
    return replace(plan, workload=workload)


def _plan_on_same_split(run: Run, given: Overrides, stored: Settings | None) -> Plan:
    """Plan to train on from `run`'s weights, and refuse if the data or its split has changed."""
    plan = plan_retraining(given, stored)
    if run.data and plan.workload.data and run.data.fingerprint != plan.workload.data.fingerprint:
        raise UsageError(
            f"--onward needs the data and the validation split of {run.location}, since its "
            "weights may have trained on any other validation example. Put the data and its "
            "settings back as they were, or retrain from scratch, without --onward."
        )
    return plan


def confirm(run: Run, given: Overrides, displays: Displays) -> Run:
    """Train a finished run's front from scratch, and note the scores in its record."""
    lineage = statistics.fmean(trial.lineage_epochs for trial in run.front)
    usual = run.settings.train.epochs
    if runs_own_code(run.settings) or any(trial.budget for trial in run.front):
        usual = math.ceil(max(trial.epochs for trial in run.front)) or usual
    longest = _LONGEST_CONFIRMATION * usual
    epochs = run.settings.confirm_epochs or max(min(round(lineage), longest), 1)
    # Lineages are confirmed by replaying each in full, unless the user has chosen a length.
    inherited = runs_own_code(run.settings) and any(t.donor is not None for t in run.front)
    in_full = inherited and run.settings.confirm_epochs is None
    # A search resumed from a bucket has its scores, but not the folder of the run that gave them.
    scores = [row["confirmed"] or {} for row in run.leaderboard() if row["pareto"]]
    if all(score and (in_full or score.get("epochs") == epochs) for score in scores):
        return run
    # Python objects cannot be loaded from their names, so they are passed on.
    names = ("space", "trainer", "dataset", *FUNCTIONS)
    objects = {n: v for n in names if not isinstance(v := given.values.get(n, ""), str)}
    changes = Overrides(objects).add({} if in_full else {"epochs": epochs})
    child = retrain(run, changes, Request(final=False), displays)
    _note(run, "confirmed", {row["trial"]: row["mean"] for row in summarise(child)["trials"]})
    run = Run(run.folder)
    if run.settings.wandb:
        from evolve.reporting.wandb import renew

        renew(run, run.settings.wandb)
    return run


def _front_and_best(run: Run) -> list[Trial]:
    """List the front, and the best trial if its network is not on it. Raises if there is none."""
    best = run.trial()
    return [best] * all(trial.key != best.key for trial in run.front) + run.front


def retrain(run: Run, changes: Overrides, request: Request, displays: Displays) -> Run:
    """Retrain a run's trials with these `changes` to its settings, or resume that retraining."""
    settings = run.settings
    if runs_own_code(settings):
        changes = _for_own_code(changes)
    elif run.data is None or settings.trainer is not None:
        raise UsageError(
            f"{run.location} was not trained by the built-in trainer, so evolve cannot retrain it. "
            "Run your own trainer with the best trial's genome."
        )
    trials = [run.trial(number) for number in dict.fromkeys(request.trials)] or _front_and_best(run)
    values = {
        name: value
        for name, value in flat(settings.model_dump(mode="json")).items()
        if not {name, name.partition(".")[0]}.intersection(_SEARCH_ONLY)
    }
    if settings.unlabeled and any(trial.teacher is not None for trial in trials):
        logging.getLogger("evolve").warning(
            "A retraining has no teacher, and so learns only from the labelled examples. It may "
            "score below the search, whose weights `evolve export` gives."
        )
    planner: Planner = plan_retraining
    if runs_own_code(settings):
        sweep = settings.sweep.model_copy(update={"target": None})
        values, planner = values | flat({"sweep": sweep.model_dump(mode="json")}), plan_sweep
    elif request.onward:
        planner = partial(_plan_on_same_split, run)
    if settings.train.flip == "auto" and any(trial.details.get("flip") for trial in trials):
        values["train.flip"] = True  # an untrained network cannot test whether flips hurt
    if "executor" in changes.values:
        del values["ray_address"]
    kind = space_class(settings.space, changes.values.get("space"))
    fine_tunes = (kind.defaults and not settings.build) or runs_own_code(settings)
    recipe = PRESETS[settings.preset].retraining if request.final and not fine_tunes else {}
    if request.final and settings.strategy == "screening":  # which does not use train.epochs
        longest = math.ceil(max(trial.lineage_epochs for trial in trials))
        recipe = {"train.epochs": max(longest, settings.train.epochs)}
    final = {name: value for name, value in recipe.items() if name not in kind.unused}
    fixed = {*changes.values.keys() & settings.searchable(), *final.keys() & {"train.epochs"}}
    for name in fixed:
        values.pop(f"genes.{name}", None)
    epochs = changes.values.get("retrain.epochs")
    sources = [_source(run, trial, fixed, request.onward, epochs) for trial in trials]
    for source in sources:
        if source.schedule:
            logging.getLogger("evolve").warning("%s", schedule_line(source))
    values |= final | {
        "strategy": "retraining",
        "trials": len(trials) * request.seeds,
        "keep_blobs": "all",
        "early_stopping.enabled": False,
        "retrain.of": run.id,
        "retrain.sources": [source.model_dump(mode="json") for source in sources],
        "retrain.seeds": request.seeds,
        "retrain.test": request.final and not runs_own_code(settings),
    }
    given = Overrides(values | changes.values, changes.origins)
    given.values.setdefault("out", str(_folder(run, given, request)))
    blobs = dict.fromkeys(blob for t in trials if request.onward for blob in t.blobs.values())
    imports = [(run.store, blob) for blob in blobs]
    try:
        try:
            return launch(planner, given, True, displays(), imports)
        except OutdatedRetrainingError:
            if "out" in changes.values:
                raise
        given.values["out"] = str(_next_version(Path(given.values["out"])))
        logging.getLogger("evolve").warning("The code has changed, so the retraining starts anew.")
        return launch(planner, given, True, displays(), imports)
    except BlobError as error:
        raise RunError(f"{error}. Retrain from scratch, without --onward.") from None


def _for_own_code(changes: Overrides) -> Overrides:
    """Turn the epochs into the trials' budget, and refuse the built-in trainer's other settings."""
    values = dict(changes.values)
    epochs = values.pop("train.epochs", None)
    given = Overrides({"space": "sweep", **values}, dict.fromkeys(values, ""))
    for fault in idle_settings(given, []):
        raise UsageError(fault)
    epochs = Overrides({"retrain.epochs": epochs}).settings({}).retrain.epochs
    return Overrides(values | {"retrain.epochs": epochs}, changes.origins)


def _source(
    run: Run, trial: Trial, fixed: set[str], onward: bool, epochs: int | None
) -> RetrainSource:
    """Describe how to retrain a trial: from its weights, by its lineage, or from scratch."""
    start, own_code = None, runs_own_code(run.settings)
    if onward:
        if "weights" not in trial.blobs:
            raise UsageError(
                f"Trial {trial.id} has no weights to train onward from: only the front's are "
                "kept. Retrain it from scratch, without --onward."
            )
        size = {f"network.{name}": getattr(run.settings.network, name) for name in SEARCHABLE}
        blobs = {
            name: replace(blob, name=IMPORTED + blob.name) for name, blob in trial.blobs.items()
        }
        seed = lineage_seed(trial, run.settings.seed) if own_code else None
        start = Start(trial.id, size | trial.trained_as, blobs, seed=seed)
    genome = dict(trial.genome)
    if not (own_code or onward or RATE in fixed):
        ancestor, taken = settings_from_scratch(run, trial)
        if changed := {n: v for n, v in taken.items() if n not in fixed and v != genome[n]}:
            genome |= changed
            logging.getLogger("evolve").warning(
                "Trial %d started from trained weights, so it is retrained with the settings of "
                "its ancestor, trial %d: %s.",
                trial.id,
                ancestor.id,
                ", ".join(f"{name}={value}" for name, value in changed.items()),
            )
    return RetrainSource(
        trial=trial.id,
        genome={name: value for name, value in genome.items() if name not in fixed},
        metrics=dict(trial.metrics),
        lineage_epochs=trial.lineage_epochs,
        start=start,
        schedule=schedule_for(run, trial, epochs) if own_code and not onward else (),
    )


def _folder(run: Run, given: Overrides, request: Request) -> Path:
    """Return the folder of an identical retraining to resume, or else a new folder's path."""
    wanted = _what_is_trained(with_objects_named(given)[0].settings({}))
    name = "retrain" if request.final else "confirm"
    home, name = (Path("runs"), f"{run.id}-{name}") if is_url(run.location) else (run.folder, name)
    for folder in sorted(home.glob(f"{name}-*"), reverse=True):  # the latest version comes first
        with suppress(UsageError):  # a folder that holds no readable run is not this retraining's
            if _what_is_trained(Run(folder).settings) == wanted:
                return folder
    digest = hashlib.sha256(json.dumps(wanted, sort_keys=True).encode()).hexdigest()
    return home / f"{name}-{digest[:6]}"


def _next_version(folder: Path) -> Path:
    """Name the folder for the same retraining with changed code: NAME.002, then NAME.003."""
    return folder.with_suffix(f".{int(folder.suffix[1:] or 1) + 1:03}")


def _what_is_trained(settings: Settings) -> dict[str, Any]:
    return {
        name: value
        for name, value in flat(settings.model_dump(mode="json")).items()
        if not {name, name.partition(".")[0]} & {*CHANGEABLE, "space", "trainer"}
    }


def _note(run: Run, name: str, value: object) -> None:
    """Add a fact to the record of a run whose controller has ended."""
    folder = RunFolder(run.folder)
    with folder.locked(), ExitStack() as stack:
        if isinstance(run.store, BucketStore):
            stack.enter_context(Mirror(folder, run.store.run, run.settings.bucket.mirror_every))
        Record.take_over(folder.journal).set_fact(name, value)
