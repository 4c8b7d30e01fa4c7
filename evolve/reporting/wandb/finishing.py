"""Finishing a W&B run, and learning whether all of it arrived."""

from __future__ import annotations

import json
import re
from pathlib import Path

import wandb

from evolve.errors import RunError

_GAVE_UP = re.compile(r'^.*"ERROR.*(filestream: fatal error|failed to \w+ artifact).*}$', re.M)


def finish(target: wandb.Run, exit_code: int = 0) -> None:
    """Raises RunError if W&B's client has given up on an upload."""
    log = Path(target.settings.log_internal)
    name = target.name
    # It returns as usual after such a fault, of which only the run's own log tells a program.
    target.finish(exit_code)
    if log.exists() and (found := _GAVE_UP.search(log.read_text(errors="replace"))):
        entry = json.loads(found[0])
        cause = f"{entry['msg']} {entry.get('error', '')}".strip()
        raise RunError(f"part of {name} was not uploaded ({cause})")
