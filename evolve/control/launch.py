"""Creating or reopening a run, and running its controller."""

from __future__ import annotations

import itertools
import logging
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from evolve import __version__
from evolve.blobs import BlobStore, BucketStore, is_url, open_store
from evolve.control.checks import check_same_space
from evolve.control.controller import AllFailedError, Controller
from evolve.control.incomplete import explain_incomplete
from evolve.control.janitor import Janitor
from evolve.control.ledger import Ledger
from evolve.control.plan import Plan, make_plan
from evolve.control.proposer import Proposer
from evolve.control.seeds import seed_genomes
from evolve.control.signals import caught_signals, warn_of_short_notice
from evolve.control.versions import CodeVersions
from evolve.core.genes import Genome
from evolve.core.space import NeuralSpace
from evolve.errors import RunError, UsageError
from evolve.executors import Setup
from evolve.record.failures import explain_failure
from evolve.record.folder import FORMAT, RunFolder
from evolve.record.mirror import Mirror
from evolve.record.restore import restore
from evolve.record.run import Run
from evolve.record.study import Record
from evolve.reporting.observer import Observer, Opening, Status
from evolve.settings import Settings
from evolve.settings.given import Given
from evolve.settings.retraining import COPIED

_log = logging.getLogger("evolve")


def plan_for(given: Given, resume: bool) -> tuple[Plan, RunFolder | None]:
    """The plan, and the folder that `out` names. Nothing is written."""
    out = given.values.get("out")
    if out is None:
        if resume:
            raise UsageError("--resume needs --out, to know which run to create or continue.")
        return make_plan(given), None
    if is_url(out):
        raise UsageError(
            f"--out must be a folder. To keep a run in a bucket, give --blobs {out}, and to "
            "continue one from there: evolve resume gs://BUCKET/PREFIX/RUN_ID"
        )
    folder = RunFolder(str(out))
    if not (resume and folder.holds_run()):
        folder.check_free()
        return make_plan(given), folder
    run = Run(folder.path)
    plan = make_plan(given, run.settings)
    if run.data and plan.workload.data and run.data.fingerprint != plan.workload.data.fingerprint:
        raise UsageError(
            f"The data at {plan.settings.dataset} is not what the run in {folder.path} was started "
            "on. Point --dataset at the original data, or start a new run."
        )
    if plan.settings.sweep.parameters is None:  # a sweep's space is stored with it
        check_same_space(plan.workload.space, run.trials)
    return plan, folder


def folder_to_resume(run: str, out: str | None) -> Path:
    """The folder in which `evolve resume` continues a run."""
    if is_url(run):
        return restore(run, out)
    if out is not None:
        raise UsageError("--out is for a run in a bucket. A run folder is resumed where it is.")
    folder = RunFolder(run)
    folder.check_readable()
    return folder.path


def launch(
    given: Given,
    resume: bool = False,
    observers: Sequence[Observer] = (),
    origin: BlobStore | None = None,
) -> Run:
    """Run a search to its end. A new retraining run copies the weights it needs from `origin`."""
    plan, folder = plan_for(given, resume)
    if plan.settings.wandb:
        from evolve.reporting.wandb import follower

        observers = [*observers, follower(plan.settings.wandb)]
    # On Ray this machine may train nothing, and be too small for the models.
    if isinstance(plan.workload.space, NeuralSpace) and plan.settings.executor != "ray":
        plan.workload.space.fetch()
    creating = folder is None or not folder.holds_run()
    seeds = seed_genomes(plan.problem) if creating else []
    run_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
    if creating and plan.settings.blobs is not None:  # so that a refusal leaves no folder behind
        store = open_store(plan.settings.blobs, Path(), run_id, plan.settings.bucket)
        store.check()
        if isinstance(store, BucketStore) and not plan.settings.retrain.sources:
            store.warn_of_soft_delete()
    folder = folder or _fresh_folder(plan.settings)
    with _resumable(folder), folder.locked():
        if creating:
            _create(folder, run_id, plan, seeds, origin)
        try:
            _run(folder, plan, observers)
        except AllFailedError as error:
            cause = explain_failure(folder.path, plan.settings, error.last)
            raise RunError(f"{error} {cause}") from None
    return Run(folder.path)


@contextmanager
def _resumable(folder: RunFolder, url: str | None = None) -> Iterator[None]:
    """Turn a fault of the disk into an error that says how to go on."""
    try:
        yield
    except OSError as error:
        where = url if url and not folder.holds_run() else folder.path
        raise RunError(
            f"{error}. What had finished is kept: once that is mended, continue with "
            f"evolve resume {shlex.quote(str(where))}"
        ) from error


def _fresh_folder(settings: Settings) -> RunFolder:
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
    return settings.model_dump(mode="json") | {"out": None}  # the folder may move


def _create(
    folder: RunFolder, run_id: str, plan: Plan, seeds: list[Genome], origin: BlobStore | None
) -> None:
    folder.stamp()
    if origin is not None:
        store = open_store(plan.settings.blobs, folder.path, run_id, plan.settings.bucket)
        for blob in plan.settings.retrain.copied_blobs():
            store.write(blob.name, origin.get(replace(blob, name=blob.name.removeprefix(COPIED))))
    data, objectives = plan.workload.data, plan.problem.objectives
    header = {
        "format": FORMAT,
        "id": run_id,
        "evolve": __version__,
        "objectives": [str(objective) for objective in objectives],
        "data": data and asdict(data),
        "seeds": seeds,
    }
    Record.create(folder.journal, objectives, {"run": header, "settings": _stored(plan.settings)})


def _run(folder: RunFolder, plan: Plan, observers: Sequence[Observer]) -> None:
    settings = plan.settings
    record = Record.take_over(folder.journal)
    store = open_store(settings.blobs, folder.path, record.header["id"], settings.bucket)
    store.check()
    home = folder.path.absolute()
    setup = Setup(plan.workload, plan.trainer, store, folder.logs.absolute(), folder=home)

    # On the way out the mirror comes before the displays, for the machine may be about to go, and
    # both come after the signals are given back, so that Ctrl-C ends a wait for the network.
    with ExitStack() as displays, closing(Janitor(store)) as janitor, ExitStack() as stack:
        url, observers = None, [*observers, _Fence(folder.check_held)]
        if isinstance(store, BucketStore):
            mirror = stack.enter_context(Mirror(folder, store.run, settings.bucket.mirror_every))
            janitor.wait_for(mirror)
            url, observers = str(store.run), [*observers, _Fence(mirror.check)]
            stack.enter_context(_resumable(folder, url))
            if mirror.caught_up:
                record = Record.take_over(folder.journal)
        if record.fact("settings") != _stored(settings):
            record.set_fact("settings", _stored(settings))
        signals = stack.enter_context(caught_signals())
        proposer = Proposer(plan.strategy, record.header["seeds"])
        code = CodeVersions(plan, record)
        ledger = Ledger(record, plan.problem, proposer, janitor, code)
        janitor.sweep(ledger.referenced_blobs())
        stack.callback(ledger.note_time)
        opening = Opening(
            record.header["id"], folder.path, plan.workload, plan.hardware.label, store, url
        )
        for observer in observers:
            observer.open(opening, ledger.history)
            displays.callback(observer.close)
        warn_of_short_notice(settings.grace)
        code.update()
        with plan.executor(setup, plan.hardware) as executor:
            ending = Controller(ledger, executor, plan.stopper, observers, signals).run()
        janitor.sweep(ledger.referenced_blobs())
        for observer in observers:
            observer.ended(ending)
        if not ledger.history.complete:
            _log.warning("%s", explain_incomplete(ledger.history.finished, settings, ending))


class _Fence(Observer):
    """Stops a controller whose run another has taken over. No other observer may raise."""

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def tick(self, status: Status) -> None:
        self._check()
