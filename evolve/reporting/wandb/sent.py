"""Records on disk which parts of a run have been sent to a W&B project."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from evolve.files.atomic import write_atomically

_FORMAT = 1


@dataclass(frozen=True)
class Sent:
    """A note of what W&B has been sent. If it is lost, all is sent again to the same W&B runs."""

    trials: tuple[str, ...] = ()
    """The ids of the W&B runs that have been finished."""
    points: int = 0
    """How many finished trials the summary's curves cover."""
    step: int = 0
    """The summary's next step. W&B drops what is logged at an earlier one."""
    scale_trials: int = 0
    """How many of the first complete trials fixed the hypervolume's scale; 0 until they do."""
    deleted: tuple[str, ...] = ()
    """The id of a run, once for each time that a user has deleted it in W&B."""

    @classmethod
    def load(cls, path: Path) -> Sent:
        try:
            stored = json.loads(path.read_bytes())
            known = cls(**stored["sent"]) if stored["format"] == _FORMAT else cls()
        except (OSError, ValueError, KeyError, TypeError):
            return cls()
        return replace(known, trials=tuple(known.trials), deleted=tuple(known.deleted))

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps({"format": _FORMAT, "sent": asdict(self)}).encode())
