"""Runs a user's script as the trainer of a sweep."""

from __future__ import annotations

import io
import itertools
import json
import os
import select
import shutil
import subprocess
import threading
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evolve.core.job import BlobError, Context, Job, Outcome, Placement, Workload
from evolve.errors import EvolveError, UsageError
from evolve.executors.placement import thread_environment
from evolve.executors.reaper import SUPERVISOR, guard_worker
from evolve.files.secrets import without_secrets
from evolve.sweeps import failure, inheritance, offline
from evolve.sweeps.capture import Capture
from evolve.sweeps.command import BIN, Workspace, expand, variables_in
from evolve.sweeps.config import SweepSettings, swept_run
from evolve.sweeps.exchange import Exchange
from evolve.sweeps.folder import words_of
from evolve.sweeps.inside.evolve_channel import DEPTH, EXCHANGE, RANKS, VARIABLE
from evolve.sweeps.inside.evolve_generators import OWN_SEED, SEED
from evolve.sweeps.latency import with_latency
from evolve.sweeps.metrics import Metrics
from evolve.sweeps.outputs import OwnOutputs
from evolve.sweeps.parameters import config_of, varied
from evolve.sweeps.space import CHECKPOINT, SweepSpace, continued, donor_weights
from evolve.sweeps.usage import Usage

_HERE = Path(__file__).parent
_POLL_SECONDS = 0.05
_NOT_INHERITED = (*RANKS, *offline.NOT_INHERITED)


def check_runnable(space: SweepSpace) -> None:
    """Raise UsageError if the sweep's program, folder or environment variables are missing."""
    sweep, folder = space.sweep, space.local_folder()
    if folder is None or not sweep.command or (not sweep.program and "${program}" in sweep.command):
        raise UsageError(
            "The sweep has no `program`. Add one, or sweep a Python function with "
            "evolve.sweep(function, FILE), or the built-in trainer with --space."
        )
    if not folder.is_dir():
        raise UsageError(f"The sweep's folder {folder} is gone. Give --set sweep.folder=PATH.")
    space.check_secrets()
    for name in variables_in(sweep.command):
        if name not in space.variables:
            raise UsageError(f"The sweep's command reads the variable {name}. Set it first.")
    interpreted = ("${interpreter}", "${program}") in itertools.pairwise(sweep.command)
    if interpreted and not (folder / str(sweep.program)).exists():
        raise UsageError(
            f"The program {sweep.program} is not in {folder}. Give its path from the sweep "
            "file's folder."
        )


class ScriptTrainer:
    """Runs the sweep's command once for each job, and collects its metrics."""

    def prepare(self, workload: Workload, placement: Placement) -> None:
        assert isinstance(workload.space, SweepSpace)
        check_runnable(workload.space)
        if threading.current_thread() is threading.main_thread():  # not an inline worker
            guard_worker()
        self._space, self._sweep = workload.space, workload.space.sweep
        self._parameters = self._sweep.declared()

    def train(self, job: Job, context: Context) -> Outcome:
        return with_latency(self._run_script, job, context)

    def _run_script(self, job: Job, context: Context) -> Outcome:
        workspace = Workspace.at(context.folder, self._space.variables)
        if job.keep == "state" or continued(job):
            _restore(job, context)
        config, command = config_of(self._parameters, job.genome), list(self._sweep.command or ())
        if self._sweep.separate_outputs:
            cwd = self._space.local_folder() or Path()
            own = OwnOutputs(job.trial, lambda: context.folder, cwd)
            config, command = own.config(config, varied(self._parameters)), own.command(command)
        config = workspace.fill(config)
        metrics, usage = Metrics(context, config, job), Usage(config, varied(self._parameters))
        capture = Capture(metrics, usage, workspace.folder.parent)
        shutil.rmtree(workspace.scratch, ignore_errors=True)
        workspace.scratch.mkdir()
        offline.discard(workspace.folder)  # left by an earlier attempt
        exchange = Exchange(workspace.scratch)
        try:
            exchange.set_objectives(metrics.directed)
            exchange.set_timing(metrics.timing)
            for name in job.start.blobs if job.start else ():
                if name != CHECKPOINT and (content := donor_weights(job, context, name)):
                    exchange.offer(name, content)
            code, output = self._run(job, context, workspace, command, config, capture)
            metrics.note_inheritance(exchange.summary())
            for name, content in () if code or context.should_stop else exchange.blobs():
                context.save_blob(name, content, inheritance.SUFFIX)
            if not capture.heard:
                _read_offline_runs(workspace.folder, job.trial, capture)
        finally:
            shutil.rmtree(workspace.scratch, ignore_errors=True)
            if swept_run(context.workload.settings).wandb:
                offline.discard(workspace.folder)
        if code and not context.should_stop:
            raise EvolveError(failure.explain(code, without_secrets(output)))
        capture.release()
        capture.check_exit_code()
        if job.keep == "state" and not context.should_stop:
            _archive(context)
        with suppress(OSError):
            workspace.folder.rmdir()  # only if it is empty
        if not context.should_stop:  # a stopped script may not have read every value yet
            metrics.warnings += usage.warnings(self._reads_argv())
        return metrics.outcome(usage.unread)

    def _reads_argv(self) -> bool:
        sweep, folder = self._sweep, self._space.local_folder() or Path()
        words = words_of(sweep.command or (), sweep.program)
        scripts = [folder / w for w in words if w.endswith(".py") and os.path.isfile(folder / w)]
        passed = any(word.startswith("${args") for word in words)
        return passed and any(b"argv" in script.read_bytes() for script in scripts)

    def _run(
        self,
        job: Job,
        context: Context,
        workspace: Workspace,
        template: Sequence[str],
        config: dict[str, Any],
        capture: Capture,
    ) -> tuple[int, str]:
        """Run the script until it ends or is stopped. Return its exit code and last output."""
        sweep, channel = self._sweep, workspace.scratch / "channel.jsonl"
        command = expand(template, sweep.program, config, workspace, self._space.variables)
        workspace.json_file.write_text(json.dumps(config))
        channel.touch()
        supervisor = subprocess.Popen(
            [*SUPERVISOR, *command],
            cwd=self._space.local_folder(),
            env=_environment(job, workspace, config, sweep) | {VARIABLE: str(channel)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,  # so that it outlives a kill of the worker's group
        )
        assert supervisor.stdin is not None and supervisor.stdout is not None
        tail = b""
        with supervisor, channel.open("rb") as messages:
            while True:
                ended = supervisor.poll() is not None
                ready = select.select([supervisor.stdout], [], [], 0 if ended else _POLL_SECONDS)[0]
                output = supervisor.stdout.read(1 << 16) if ready else None
                # The channel comes first, since it says whether printed values count.
                capture.channel(messages.read())
                if output:
                    os.write(1, output)
                    capture.output(output)
                    tail = (tail + output)[-failure.TAIL_BYTES :]
                elif ended or output is not None:
                    break
                if context.should_stop or Exchange(workspace.scratch).is_too_slow():
                    supervisor.stdin.close()
            capture.output(b"")
            supervisor.wait()
            capture.channel(messages.read())
        return supervisor.returncode, tail.decode(errors="replace")


def _environment(
    job: Job, workspace: Workspace, config: Mapping[str, Any], sweep: SweepSettings
) -> dict[str, str]:
    """Return the worker's variables, with evolve's own and those of W&B's agent and torchrun."""
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    leading = {"PATH": str(BIN), "PYTHONPATH": str(_HERE / "inside")}
    return inherited | {
        **{n: os.pathsep.join(filter(None, [v, os.environ.get(n)])) for n, v in leading.items()},
        "PYTHONUNBUFFERED": "1",
        DEPTH: "-1",  # the supervisor does not count
        EXCHANGE: str(workspace.scratch),
        SEED: str(job.lineage_seed),
        OWN_SEED: str(job.seed) if job.start else "",
        # The order of a set of ids is another way to draw a split.
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),
        "EVOLVE_TRIAL": str(job.trial),
        "EVOLVE_TRIAL_DIR": str(workspace.folder),
        **({"EVOLVE_EPOCHS": str(job.budget.epochs)} if job.budget else {}),
        **(thread_environment(job.resources.threads) if job.resources.threads else {}),
        "MASTER_PORT": str(workspace.port),
        "PET_MASTER_PORT": str(workspace.port),
        **offline.environment(job.trial, workspace.folder, workspace.scratch, config, sweep),
    }


def _read_offline_runs(folder: Path, trial: int, capture: Capture) -> None:
    if not capture.metrics.missing:
        return
    with suppress(ImportError):  # the script's Python has the client, and ours may not
        for message in offline.logged(folder, trial):
            capture.message(*message)
    if capture.heard:
        capture.metrics.warnings.append(
            "The script's metrics are read only when it ends, so no trial is stopped early. Have "
            "its command add to PYTHONPATH and not replace it, and run Python without -I or -E."
        )


def _restore(job: Job, context: Context) -> None:
    """Fill the trial's folder with the files of the trial that it continues."""
    folder = context.folder
    shutil.rmtree(folder)
    folder.mkdir()
    if job.start is not None and CHECKPOINT in job.start.blobs:
        with suppress(BlobError):  # the record notes it, and the trial starts afresh
            content = io.BytesIO(context.load_blob(job.start.blobs[CHECKPOINT]))
            with zipfile.ZipFile(content) as archive:
                archive.extractall(folder)


def _archive(context: Context) -> None:
    folder = context.folder
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    if saved := [name for name in names if name.parts[0] not in offline.FOLDERS]:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
            for name in saved:
                archive.write(folder / name, name)
        context.save_blob(CHECKPOINT, content.getvalue(), ".zip")
