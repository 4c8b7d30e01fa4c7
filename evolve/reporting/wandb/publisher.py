"""Sends a search to W&B as one run for each finished trial, and one summary run."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import wandb

from evolve.core.trial import Trial
from evolve.errors import RunError
from evolve.files.lock import take_lock
from evolve.reporting.wandb.process import Project
from evolve.reporting.wandb.sent import Sent
from evolve.reporting.wandb.summary import Summary
from evolve.runs.run import Run

_AT_ONCE = 8
_FACTS = (
    *("id", "state", "key", "generation", "parents", "donor", "inherited", "epochs"),
    *("lineage_epochs", "seconds", "error"),
)
_SHOWN = {
    *("preset", "space", "objectives", "max_flops", "max_params", "strategy", "trials", "time"),
    *("seed", "weight_init", "network", "train", "evolution", "early_stopping", "stream"),
}
"""The settings that W&B gets. Others hold addresses and commands, and so may hold credentials."""
_WANDB_OWNS = ("", "_step", "_runtime", "_timestamp", "_wandb")
_SETTINGS: dict[str, Any] = {
    # This process did not train, so its console, code and machine details are not sent.
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "sagemaker_disable": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "silent": True,
    "symlink": False,
    "init_timeout": 45,
}
_GAVE_UP = re.compile(r'^.*"ERROR.*(filestream: fatal error|failed to \w+ artifact).*}$', re.M)


class Publisher:
    """Uploads a run's trials and summary to W&B. A call that fails may safely be repeated."""

    def __init__(self, run: Run, project: Project, tell: Callable[..., None]) -> None:
        """`tell(say=text)` shows the user a message, and `tell()` only signals progress."""
        self._run = run
        self._project = project
        self._tell = tell
        settings = wandb.setup().settings
        self._mode: Any = settings.mode
        self.online = self._mode not in ("offline", "dryrun", "disabled")
        self._root = Path(os.environ.get("WANDB_DIR") or run.folder).expanduser().absolute()
        entity = project.entity or settings.entity
        place = repr((self._mode, settings.base_url, entity, project.name)).encode()
        name = f"evolve-{run.id}-{hashlib.sha256(place).hexdigest()[:8]}"
        self._path = self._root / "wandb" / f"{name}.json"
        self._lock: filelock.BaseFileLock | None = None
        self._sent = Sent()
        self._summary: Summary | None = None

    def send_some_trials(self) -> int:
        """Send a batch of the finished trials that W&B lacks, and return how many remain."""
        self._claim()
        sent = set(self._sent.trials)
        # With the key, since a search resumed from a mirror may give a number to another genome.
        unsent = [
            (name, trial)
            for trial in self._run.trials
            if trial.state != "running" and not trial.imported
            if (name := f"{trial.id}-{trial.key[:8]}") not in sent
        ]
        batch = unsent[:_AT_ONCE]
        # Finishing is the slow part: it waits for the upload.
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            finishing = {
                name: pool.submit(
                    finish, self._log_trial(name, trial), int(trial.state == "failed")
                )
                for name, trial in batch
            }
        if arrived := [name for name, future in finishing.items() if not future.exception()]:
            self._note(trials=(*self._sent.trials, *arrived))
        for future in finishing.values():
            future.result()
        return len(unsent) - len(batch)

    def update_summary(self) -> None:
        """Extend the summary's curves, and renew its table if that is due."""
        summary = self.open_summary()
        summary.log_curves(settled=False)
        summary.log_table(when_due=True)
        summary.log_running()

    def finish_summary(self, settled: bool) -> None:
        """Log the last results and close the summary run. `settled` means no more trials come."""
        summary = self.open_summary()
        summary.log_curves(settled)
        summary.log_table(when_due=False)
        self._summary = None
        finish(summary.target)
        self._note(points=summary.points, step=summary.step, scale_trials=summary.scale_trials)

    def _claim(self) -> None:
        if self._lock is not None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = take_lock(self._path.with_suffix(".lock"))
        except filelock.Timeout:
            raise RunError("another process is sending this run to that project.") from None
        except OSError as error:
            raise RunError(
                f"it cannot write to {self._root}: {error.strerror}. Set WANDB_DIR."
            ) from None
        self._sent = Sent.load(self._path)

    def _note(self, **changes: Any) -> None:
        self._sent = replace(self._sent, **changes)
        self._sent.save(self._path)

    def open_summary(self) -> Summary:
        """Return the search's summary run in W&B, starting or resuming it if necessary."""
        self._claim()
        if self._summary is None:
            config = self._run.settings.model_dump(mode="json", include=_SHOWN)
            # Under one key, so that settings do not mingle with the genes of the trials' runs.
            deleted = self._sent.deleted
            target = self._start("summary", "summary", "summary", {"search": config})
            if self._sent.deleted != deleted:  # the trials' runs may have gone with it
                self._note(trials=())
            # Online, W&B itself knows how much of the summary it has.
            self._summary = Summary(self._run, target, Sent() if self.online else self._sent)
            if self.online:
                self._tell(say=f"The leaderboard in W&B: {target.url}")
            elif self._mode != "disabled":
                self._tell(say=f"W&B is offline, and writes to {self._path.parent}")
        return self._summary

    def _start(self, id: str, name: str, kind: str, config: Mapping[str, Any]) -> wandb.Run:
        """Start or resume a W&B run, under a new id if the user has deleted the old one."""
        while True:
            count = self._sent.deleted.count(id)
            try:
                return self._init(f"{id}-{count + 1}" if count else id, name, kind, config)
            except wandb.Error as error:
                if "previously created and deleted" not in str(error):
                    raise
            self._note(deleted=(*self._sent.deleted, id))
            self._tell(say=f"The run {name} was deleted in W&B, and is sent as a new one.")

    def _init(self, id: str, name: str, kind: str, config: Mapping[str, Any]) -> wandb.Run:
        return wandb.init(
            entity=self._project.entity,
            project=self._project.name,
            id=f"{self._run.id}-{id}",
            name=name,
            group=self._run.id,
            job_type=kind,
            config=dict(config),
            allow_val_change=True,
            dir=self._root,
            mode=self._mode,
            resume="allow" if self.online else None,
            reinit="create_new",
            settings=wandb.Settings(**_SETTINGS),
        )

    def _log_trial(self, name: str, trial: Trial) -> wandb.Run:
        target = self._start(name, f"trial-{trial.id}", "trial", trial.genome)
        try:
            target.tags = (*(target.tags or ()), trial.state)
            # W&B drops the steps that it has already, so a second sending doubles nothing.
            for step in range(max(map(len, trial.curves.values()), default=0)):
                point = {n: curve[step] for n, curve in trial.curves.items() if step < len(curve)}
                target.log(_loggable(point), step=step, commit=True)
                if step % 1000 == 0:
                    self._tell()
            facts = {f"trial/{fact}": getattr(trial, fact) for fact in _FACTS}
            target.summary.update(facts | _loggable(trial.metrics))
            self._tell()
        except Exception:
            target.finish(1)  # or its id could not be used for another try
            raise
        return target


def _loggable(metrics: Mapping[str, float | None]) -> dict[str, Any]:
    return {
        f"metrics/{name}" if name in _WANDB_OWNS else name: math.nan if value is None else value
        for name, value in metrics.items()
    }


def finish(target: wandb.Run, exit_code: int = 0) -> None:
    """Finish a W&B run, and raise RunError if the client gave up on an upload."""
    log = Path(target.settings.log_internal)
    name = target.name
    # `finish` returns normally after a failed upload, which only the client's log reveals.
    target.finish(exit_code)
    if log.exists() and (found := _GAVE_UP.search(log.read_text(errors="replace"))):
        entry = json.loads(found[0])
        cause = f"{entry['msg']} {entry.get('error', '')}".strip()
        raise RunError(f"part of {name} was not uploaded ({cause})")
