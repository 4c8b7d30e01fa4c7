"""Creating or reopening a run, and running its controller."""

from __future__ import annotations

import itertools
import logging
import math
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from evolve.blobs import BlobStore, BucketStore, is_url, open_store
from evolve.control.collector import BlobCollector
from evolve.control.controller import AllFailedError, Controller
from evolve.control.ledger import Ledger
from evolve.control.observer import Observer, Opening, Status
from evolve.control.proposer import Proposer
from evolve.control.signals import caught_signals, warn_of_short_notice
from evolve.control.snapshots import Snapshots
from evolve.control.storage import folder_identity, own_store, spare_for_copies
from evolve.core.job import IMPORTED, Blob
from evolve.core.space import NeuralSpace
from evolve.core.trial import Trial
from evolve.errors import ChangedError, RunError, UsageError
from evolve.executors import Setup
from evolve.files.atomic import remove_partial_files
from evolve.files.secrets import without_passwords
from evolve.record.folder import FORMAT, RunFolder
from evolve.record.mirror import Mirror
from evolve.record.requests import Requests
from evolve.record.snapshot import STOPPED
from evolve.record.study import Record
from evolve.runs.choice import best_of
from evolve.runs.failures import explain_failure
from evolve.runs.migrations import migrate_trial
from evolve.runs.restore import restore
from evolve.runs.run import Run
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.strategies.deadline.pseudo_labels import had_pseudo_labels
from evolve.version import __version__
from evolve.workflows.first_trials.gathering import Begin, Beginning, begin
from evolve.workflows.planning.checks import check_same_space, check_same_unlabeled
from evolve.workflows.planning.plan import Plan
from evolve.workflows.running.code_versions import CodeVersions
from evolve.workflows.running.incomplete import explain_incomplete
from evolve.workflows.running.provenance import note_provenance

_log = logging.getLogger("evolve")

Planner = Callable[[Overrides, Settings | None], Plan]
Displays = Callable[[], Sequence[Observer]]
Imports = Sequence[tuple[BlobStore, Blob]]


def plan_for(planner: Planner, given: Overrides, resume: bool) -> tuple[Plan, RunFolder | None]:
    """Make the plan and find the folder that `out` names, without writing anything."""
    out = given.values.get("out")
    if out is None:
        if resume:
            raise UsageError("--resume needs --out, to know which run to create or continue.")
        return planner(given, None), None
    if is_url(out):
        raise UsageError(
            f"--out must be a folder. To keep a run in a bucket, give --blobs {out}, and to "
            "continue one from there: evolve resume gs://BUCKET/PREFIX/RUN_ID"
        )
    folder = RunFolder(str(out))
    if not (resume and folder.holds_run()):
        folder.check_free()
        return planner(given, None), folder
    run = Run(folder.path)
    plan = planner(given, run.settings)
    if run.data and plan.workload.data and run.data.fingerprint != plan.workload.data.fingerprint:
        raise ChangedError(
            f"The data at {plan.settings.dataset} is not what the run in {folder.path} was started "
            "on. If that has moved, point --dataset at it."
        )
    if run.data and plan.workload.data:
        check_same_unlabeled(run.data, plan.workload.data)
    check_same_space(plan.workload.space, run.trials)
    return plan, folder


def folder_to_resume(run: str, out: str | None) -> Path:
    """Return the folder in which `evolve resume` continues a run."""
    if is_url(run):
        return restore(run, out)
    if out is not None:
        raise UsageError("--out is for a run in a bucket. A run folder is resumed where it is.")
    folder = RunFolder(run)
    folder.check_readable()
    return folder.path


def launch(
    planner: Planner,
    given: Overrides,
    resume: bool = False,
    observers: Sequence[Observer] = (),
    imports: Imports = (),
    begin: Begin = begin,
) -> Run:
    """Run a plan to its end. A new run copies the blobs in `imports` from other runs' stores."""
    plan, folder = plan_for(planner, given, resume)
    if plan.settings.wandb:
        from evolve.reporting.wandb import follower

        observers = [*observers, follower(plan.settings.wandb)]
    # On Ray this machine may train nothing, and be too small for the models.
    if isinstance(plan.workload.space, NeuralSpace) and plan.settings.executor != "ray":
        plan.workload.space.fetch()
    creating = folder is None or not folder.holds_run()
    beginning = begin(plan, given) if creating else Beginning()
    run_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
    if creating and plan.settings.blobs is not None:  # so that a refusal leaves no folder behind
        store = open_store(plan.settings.blobs, Path(), run_id, plan.settings.bucket)
        store.check()
        if isinstance(store, BucketStore):
            store.warn_of_soft_delete()
    folder = folder or fresh_folder(plan.settings)
    with _resumable(folder), folder.locked():
        remove_partial_files(folder.path)
        if creating:
            _create(folder, run_id, plan, beginning, imports)
        try:
            _run(folder, plan, observers)
        except AllFailedError as error:
            cause = explain_failure(folder.path, plan.settings, error.last)
            raise RunError(f"{error} {cause}") from None
    return Run(folder.path)


@contextmanager
def _resumable(folder: RunFolder, url: str | None = None) -> Iterator[None]:
    """Turn an OSError in the block into a RunError that says how to resume the run."""
    try:
        yield
    except OSError as error:
        where = url if url and not folder.holds_run() else folder.path
        raise RunError(
            f"{error}. What had finished is kept: once that is mended, continue with "
            f"evolve resume {shlex.quote(str(where))}"
        ) from error


def fresh_folder(settings: Settings) -> RunFolder:
    space = re.sub(r"\W+", "-", settings.space.partition(":")[0])
    name = f"{space}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in itertools.count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(f"Cannot create {path}: {error.strerror}. Give --out.") from None
        break
    return RunFolder(path)


def _stored(settings: Settings) -> dict[str, object]:
    """Return the settings as the record keeps them, with no password in any address."""
    stored = settings.model_dump(mode="json")
    stored["out"] = None  # the folder may move
    for section, name in ((stored, "dataset"), (stored, "ray_address"), (stored["data"], "mirror")):
        section[name] = section[name] and without_passwords(section[name])
    return stored


def _create(
    folder: RunFolder, run_id: str, plan: Plan, beginning: Beginning, imports: Imports
) -> None:
    folder.stamp()
    store = open_store(plan.settings.blobs, folder.path, run_id, plan.settings.bucket)
    for origin, blob in imports:
        store.write(IMPORTED + blob.name, origin.get(blob))
    data, objectives = plan.workload.data, plan.problem.objectives
    header = {
        "format": FORMAT,
        "id": run_id,
        "evolve": __version__,
        "objectives": [str(objective) for objective in objectives],
        "data": data and asdict(data),
        "seeds": beginning.seeds,
    }
    facts = {"run": header, "settings": _stored(plan.settings), **beginning.facts}
    if plan.settings.blobs is not None and not is_url(plan.settings.blobs):
        facts["store"] = {"name": run_id, "owner": folder_identity(folder.path)}
    Record.create(folder.journal, objectives, facts, beginning.copied_to(store), plan.problem.genes)


def _run(folder: RunFolder, plan: Plan, observers: Sequence[Observer]) -> None:
    settings = plan.settings
    record = Record.take_over(folder.journal)
    store = open_store(settings.blobs, folder.path, record.store_name, settings.bucket)
    store.check()
    store = own_store(store, record, folder.path)
    home = folder.path.absolute()
    setup = Setup(plan.workload, plan.trainer, store, folder.logs.absolute(), folder=home)

    # On the way out the mirror comes before the displays, for the machine may be about to go, and
    # both come after the signals are given back, so that Ctrl-C ends a wait for the network.
    with ExitStack() as displays, closing(BlobCollector(store)) as collector, ExitStack() as stack:
        url, observers = None, [*observers, _Fence(folder.check_held), Snapshots(best_of)]
        if isinstance(store, BucketStore):
            mirror = stack.enter_context(Mirror(folder, store.run, settings.bucket.mirror_every))
            collector.wait_for(mirror)
            url, observers = str(store.run), [*observers, _Fence(mirror.check)]
            stack.enter_context(_resumable(folder, url))
            if mirror.caught_up:
                record = Record.take_over(folder.journal)
        if record.fact("settings") != _stored(settings):
            record.set_fact("settings", _stored(settings))
        note_provenance(record, plan)
        signals = stack.enter_context(caught_signals())
        proposer = Proposer(plan.strategy, record.header["seeds"], plan.inherits)
        code = CodeVersions(plan, record)
        trials = [_with_exact_genome(migrate_trial(t, settings), plan) for t in record.trials()]
        ledger = Ledger(record, trials, settings, proposer, collector, code.current)
        collector.spared = spare_for_copies(store, record, ledger.history)
        collector.sweep(ledger.referenced_blobs())
        stack.callback(ledger.note_time)
        run_id, label = record.header["id"], plan.hardware.label
        opening = Opening(run_id, folder.path, plan.workload, label, store, url, ledger.seconds)
        for observer in observers:
            observer.open(opening, ledger.history)
            displays.callback(observer.close)
        warn_of_short_notice(settings.grace)
        if ledger.seconds < (settings.time or math.inf):  # or else nothing could be measured again
            code.watch(ledger)
        with plan.executor(plan.placed(setup), plan.hardware) as executor:
            ending = Controller(
                ledger, executor, Requests(folder), plan.stopper, observers, signals, plan.target
            ).run()
        collector.sweep(ledger.referenced_blobs())
        for observer in observers:
            observer.ended(ending)
        if not ledger.history.front and ending != STOPPED:
            own = [t for t in ledger.history.finished if not (t.imported or t.outdated)]
            _log.warning("%s", explain_incomplete(own, settings, ending))
        elif settings.unlabeled and not any(map(had_pseudo_labels, ledger.history.complete)):
            _log.warning(
                "No trial has learnt from the unlabelled examples yet, since that needs a teacher "
                "and then a finalist. Resume the run with more --time or --trials."
            )


def _with_exact_genome(trial: Trial, plan: Plan) -> Trial:
    """Snap a stored genome's values to their genes' grids, to undo rounding errors."""
    genome = plan.problem.exact(trial.genome)
    if genome == trial.genome:
        return trial
    return replace(trial, genome=genome, key=plan.problem.key(genome))


class _Fence(Observer):
    """Stops the controller, by raising from `check`, if another one has taken over its run."""

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def tick(self, status: Status) -> None:
        self._check()
