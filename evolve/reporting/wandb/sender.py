"""The process that talks to W&B. It takes orders on its input and answers in lines of JSON."""

from __future__ import annotations

import json
import os
import queue
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import wandb

from evolve.errors import EvolveError
from evolve.reporting.text import one_line
from evolve.reporting.wandb.process import Project
from evolve.reporting.wandb.publisher import Publisher
from evolve.runs.run import Run

_LOOK_SECONDS = 2.0
_RETRY_SECONDS = 30.0
_COUNT_SECONDS = 10.0
_LARGEST_SHARE = 0.1
"""The largest share of one core that is spent on rereading a long record."""


def describe(error: Exception) -> str:
    """Describe an error in one line, with any credentials removed."""
    text = str(error) if isinstance(error, EvolveError) else f"{type(error).__name__}: {error}"
    if isinstance(error, wandb.Error) and re.search(r"(?i)api.?key|log.?in|401", text):
        return "it has no valid key. Run `wandb login`, or set WANDB_MODE=offline"
    if key := os.environ.get("WANDB_API_KEY"):
        text = text.replace(key, "…")
    return one_line(re.sub(r"(?<=://)\S*@|\b[0-9a-f]{40}\b|wandb_v\d+_\w+", "…", text), 400).rstrip(
        "."
    )


def _serve(
    location: str, project: str, order: str, orders: queue.Queue[str], tell: Callable[..., None]
) -> None:
    run = Run(location if "://" in location else os.path.abspath(location))
    publisher = Publisher(run, Project.parse(project), tell)
    tell(online=publisher.online)
    os.chdir(run.folder)  # W&B would add a config-defaults.yaml from the working folder to genes
    while order == "follow":
        try:
            began = time.monotonic()
            run.refresh()
            pause = max(_LOOK_SECONDS, (time.monotonic() - began) / _LARGEST_SHARE)
            publisher.open_summary()
            try:
                publisher.update_summary()
            finally:  # a table that W&B refuses must not keep the trials from it
                if publisher.send_some_trials():
                    pause = 0
            tell(problem=None)
        except Exception as error:
            tell(problem=describe(error))
            pause = _RETRY_SECONDS
        with suppress(queue.Empty):
            order = orders.get(timeout=pause)
    run.refresh()
    publisher.open_summary()
    try:  # the leaderboard first, for time may run out and it holds every trial's result
        publisher.finish_summary(settled=order != "stop")
    finally:
        counted_at = time.monotonic()
        while unsent := publisher.send_some_trials():
            if time.monotonic() - counted_at > _COUNT_SECONDS:
                tell(say=f"Sending to W&B: {unsent} trials to go.")
                counted_at = time.monotonic()
    wandb.teardown()  # which closes its files


def main(location: str, project: str, order: str) -> None:
    """Run the sender process: send the run at `location` to W&B, as `order` says."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that nothing else is taken for an answer
    orders: queue.Queue[str] = queue.Queue()

    def tell(**news: object) -> None:
        print(json.dumps(news), file=answers, flush=True)

    def listen() -> None:
        while line := os.read(0, 64):
            orders.put(line.decode().strip())
        os._exit(1)  # the controller has died, and a resumed one sends the rest

    threading.Thread(target=listen, daemon=True).start()
    try:
        _serve(location, project, order, orders, tell)
    except Exception as error:
        tell(problem=describe(error))
    else:
        tell(done=True)
    answers.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
