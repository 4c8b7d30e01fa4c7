"""Trials that ended with an error, grouped by its cause."""

from __future__ import annotations

import re
from collections.abc import Sequence

from evolve.core.trial import Trial

_NUMBER = re.compile(r"0x[0-9a-f]+|\d+(\.\d+)?(e[-+]?\d+)?")


def causes(trials: Sequence[Trial]) -> list[list[int]]:
    """The ids for each cause: failures before trials that were stopped, and the commonest first.

    Errors that differ only in their numbers, such as the memory asked for, have one cause.
    """
    groups: dict[tuple[bool, str], list[int]] = {}
    for trial in trials:
        if trial.state == "failed" or trial.error:
            cause = _NUMBER.sub("#", trial.error or "")
            groups.setdefault((trial.state != "failed", cause), []).append(trial.id)
    return [groups[key] for key in sorted(groups, key=lambda key: (key[0], -len(groups[key])))]
