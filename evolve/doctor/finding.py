"""One line of the doctor's report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    state: Literal["ok", "absent", "problem"]
    """What is `absent` is optional, and no fault."""
    subject: str
    detail: str
    fix: str | None = None
    """The command that mends or adds it."""
