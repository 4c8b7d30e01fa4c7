"""Runs a function that was written for `wandb.agent`, with the real W&B client kept offline."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from evolve.core.job import Context, Job
from evolve.sweeps import offline
from evolve.sweeps.capture import Capture
from evolve.sweeps.config import swept_run
from evolve.sweeps.inside.evolve_wandb import listen

_one_at_a_time = threading.Lock()
"""Lets one trial use W&B at a time, since inline workers share a process and its W&B run."""


class _Stopped(BaseException):
    """Raised from `wandb.log` to end a stopped trial. `except Exception` does not catch it."""


@contextmanager
def as_agent(
    job: Job, context: Context, config: Mapping[str, Any], capture: Capture
) -> Iterator[None]:
    """Put the swept values in `wandb.config`, and exit the block if a log stops the trial."""
    import wandb

    pid, sweep = os.getpid(), swept_run(context.workload.settings).sweep

    def hear(kind: str, values: Any = None, run: str | None = None) -> None:
        if os.getpid() != pid:  # a forked process cannot reach the controller
            return
        capture.message(kind, values, run)
        if kind == "log" and context.should_stop:
            raise _Stopped("the sweep has stopped this trial early")

    with _one_at_a_time, ExitStack() as stack:
        wandb.teardown()  # the client reads its environment only once
        offline.discard(context.folder)  # left by an earlier attempt
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment = offline.environment(job.trial, context.folder, scratch, config, sweep)
        stack.enter_context(patch.dict(os.environ, environment))
        for name in offline.NOT_INHERITED:
            os.environ.pop(name, None)
        if swept_run(context.workload.settings).wandb:
            stack.callback(offline.discard, context.folder)
        stack.callback(wandb.teardown)
        stack.callback(wandb.finish)
        listen(wandb, hear, lambda *change: stack.enter_context(patch.object(*change)))
        with suppress(_Stopped):
            yield
